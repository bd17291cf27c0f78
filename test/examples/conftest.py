from pathlib import Path

import pytest

from mylib.run import Run, load_agent


@pytest.fixture(autouse=True)
def charts_are_plotted_but_not_rendered(request, monkeypatch):
    """Rendering takes longer than a tiny run."""
    if not request.node.get_closest_marker("charts"):
        monkeypatch.setattr(
            "matplotlib.figure.Figure.savefig", lambda _, to, **__: Path(to).touch()
        )


@pytest.fixture(autouse=True)
def every_run_leaves_an_agent_that_acts(monkeypatch):
    folders, train = [], Run.train
    monkeypatch.setattr(Run, "train", lambda run, t: train(run, t) or folders.append(run.directory))
    yield
    for folder in filter(lambda one: (one / "policy.pth").exists(), folders[-1:]):
        agent = load_agent(folder)
        obs = agent.observation_space.sample()
        if isinstance(obs, dict) and "mask" in obs:
            obs["mask"][:] = 1
        assert agent.action_space.contains(agent.act(obs))
