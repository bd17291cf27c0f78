from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def charts_are_plotted_but_not_rendered(request, monkeypatch):
    """Rendering takes longer than a tiny run."""
    if not request.node.get_closest_marker("charts"):
        monkeypatch.setattr(
            "matplotlib.figure.Figure.savefig", lambda _, to, **__: Path(to).touch()
        )
