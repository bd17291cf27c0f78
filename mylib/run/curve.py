"""A run's learning curve."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from mylib.core.files import atomic_path

_TRAIN_COLOUR, _TEST_COLOUR, _FINAL_COLOUR = "#4477aa", "#ee7733", "#222222"


def draw_curve(episodes: Path, picture: Path, title: str) -> None:
    """Plot the returns in an episodes.csv against env steps."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    points = defaultdict(list)
    with episodes.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            points[row["kind"]].append((float(row["env_step"]), float(row["return"])))
    figure = Figure(figsize=(6.4, 3.6), dpi=120, layout="constrained")
    axes = figure.subplots()
    if "train" in points:
        steps, returns = np.array(points["train"]).T
        window = max(10, len(returns) // 50)
        axes.plot(steps, returns, ".", color=_TRAIN_COLOUR, alpha=0.3, markersize=4, mew=0)
        label = f"training, mean of last {window}"
        axes.plot(steps, _trailing_mean(returns, window), color=_TRAIN_COLOUR, label=label)
    for kind, style, colour, label in (
        ("test", "o-", _TEST_COLOUR, "tests"),
        ("final", "*", _FINAL_COLOUR, "saved policy, fresh episodes"),
    ):
        if kind in points:
            steps, returns = np.array(points[kind]).T
            tested, group = np.unique(steps, return_inverse=True)
            means = np.bincount(group, returns) / np.bincount(group)
            axes.plot(tested, means, style, color=colour, label=label, markersize=6)
    axes.set_title(title, parse_math=False)
    axes.set(xlabel="environment steps", ylabel="return")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if points:
        axes.legend(frameon=False)
    with atomic_path(picture) as partial:
        figure.savefig(partial)


def _trailing_mean(values: np.ndarray, window: int) -> np.ndarray:
    sums = np.concatenate([[0], values.cumsum()])
    ends = np.arange(1, len(sums))
    starts = np.maximum(ends - window, 0)
    return (sums[ends] - sums[starts]) / (ends - starts)
