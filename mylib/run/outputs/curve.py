"""A run's learning curve, and where a picture may be drawn."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path, require_writable

_TRAIN_COLOUR, _TEST_COLOUR, _FINAL_COLOUR = "#4477aa", "#ee7733", "#222222"


def draw_curve(episodes: Path, picture: Path, title: str, unit: str) -> None:
    """Plot the returns in an episodes.csv against its steps, which count `unit`."""
    points = defaultdict(list)
    with episodes.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            points[row["kind"]].append((float(row["env_step"]), float(row["return"])))
    with _chart(picture, title, unit, "return") as axes:
        if "train" in points:
            steps, returns = np.array(points["train"]).T
            window = max(10, len(returns) // 50)
            axes.plot(steps, returns, ".", color=_TRAIN_COLOUR, alpha=0.3, markersize=4, mew=0)
            label = f"training, mean of last {window}"
            axes.plot(steps, trailing_mean(returns, window), color=_TRAIN_COLOUR, label=label)
        for kind, style, colour, label in (
            ("test", "o-", _TEST_COLOUR, "tests"),
            ("final", "*", _FINAL_COLOUR, "saved policy, fresh episodes"),
        ):
            if kind in points:
                steps, returns = np.array(points[kind]).T
                tested, group = np.unique(steps, return_inverse=True)
                means = np.bincount(group, returns) / np.bincount(group)
                axes.plot(tested, means, style, color=colour, label=label, markersize=6)


def draw_losses(epochs: list[dict[str, Any]], picture: Path, title: str) -> None:
    """Plot the estimated values in a trainer's stats or, without any, its losses."""
    up = "loss"
    lines = [
        ("loss", _TRAIN_COLOUR, "training"),
        ("held_out/loss", _TEST_COLOUR, "held-out episodes"),
    ]
    if any("estimated_value" in stats for stats in epochs):
        up, lines = (
            "estimated value",
            [("estimated_value", _TEST_COLOUR, "from the training episodes")],
        )
    with _chart(picture, title, "updates", up) as axes:
        for key, colour, label in lines:
            if points := [(stats["gradient_step"], stats[key]) for stats in epochs if key in stats]:
                axes.plot(*zip(*points), "o-", color=colour, label=label)


def check_picture_path(path: str, flag: str) -> None:
    """Refuse a `path` that is not a .png which can be written. The message names `flag`."""
    if Path(path).suffix.lower() != ".png" or Path(path).is_dir():
        raise UsageError(f"{flag} draws a PNG, so give a file name that ends in .png: {path}")
    require_writable(path)


@contextmanager
def _chart(picture: Path, title: str, across: str, up: str) -> Iterator[Any]:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(6.4, 3.6), dpi=120, layout="constrained")
    yield (axes := figure.subplots())
    axes.set_title(title, parse_math=False)
    axes.set(xlabel=across, ylabel=up)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if axes.lines:
        axes.legend(frameon=False)
    with atomic_path(picture) as partial:
        figure.savefig(partial)


def trailing_mean(values: np.ndarray, window: int) -> np.ndarray:
    sums = np.concatenate([[0], values.cumsum()])
    ends = np.arange(1, len(sums))
    starts = np.maximum(ends - window, 0)
    return (sums[ends] - sums[starts]) / (ends - starts)
