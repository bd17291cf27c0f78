"""A task's learning curves, against steps and against time."""

import io
import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from mylib.cli.report.comparison import Comparison
from mylib.cli.report.intervals import estimate

_POINTS = 100
_REPEATS = 1000
_LONGEST_LABEL = 55
_RETURNS = {"train": "training return", "test": "test return"}
_DASHES = ("-", "--", ":")


def draw(comparison: Comparison) -> bytes:
    """A PNG. Each seed is a thin line. Their mean and its interval go as far as all of them do."""
    groups = comparison.groups
    found = {kind for group in groups for run in group.runs for kind in run.curves}
    kinds = [kind for kind in _RETURNS if kind in found]
    height = 0.8 + 2.4 * len(kinds) + 0.12 * len(groups)
    figure = Figure((10, height), dpi=100, layout="constrained")
    styles = [dict(color=f"C{k % 10}", ls=_DASHES[k // 10 % 3]) for k in range(len(groups))]
    rows = figure.subplots(len(kinds), 2, sharex="col", sharey="row", squeeze=False)
    for kind, (by_step, by_time) in zip(kinds, rows):
        for group, style in zip(groups, styles):
            curves = [run.curves[kind] for run in group.runs if kind in run.curves]
            _draw_seeds(by_step, [(curve.steps, curve.returns) for curve in curves], style)
            _draw_seeds(by_time, [(curve.seconds / 60, curve.returns) for curve in curves], style)
        if comparison.step and comparison.kind == kind:
            by_step.axvline(comparison.step, color="grey", linestyle=":")
        by_step.set_ylabel(_RETURNS[kind])
    _tidy(rows)
    labels = [f"{k}. {_short(group.label)}" for k, group in enumerate(groups, 1)]
    lines = [Line2D([], [], **style) for style in styles]  # type: ignore[arg-type]
    legend = figure.legend(lines, labels, loc="outside lower center", ncols=2, frameon=False)
    for text in (*legend.get_texts(), figure.suptitle(_short(comparison.task))):
        text.set_parse_math(False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's table has the text
        figure.savefig(picture := io.BytesIO(), format="png")
    return picture.getvalue()


def _draw_seeds(axes: Axes, seeds: list[tuple[np.ndarray, np.ndarray]], style: Any) -> None:
    for x, y in seeds:
        thin: dict[str, Any] = dict(alpha=0.35, linewidth=0.7) if len(seeds) > 1 else {}
        axes.plot(x, y, marker="o" if len(x) == 1 else "", **thin, **style)
    if len(seeds) < 2:
        return
    first, last = max(x[0] for x, _ in seeds), min(x[-1] for x, _ in seeds)
    if first < last:
        grid = np.linspace(first, last, _POINTS)
        table = np.array([np.interp(grid, x, y) for x, y in seeds])
        middle, low, high = np.array([estimate([column], repeats=_REPEATS) for column in table.T]).T
        axes.plot(grid, middle, linewidth=2, **style)
        axes.fill_between(grid, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _tidy(rows: np.ndarray) -> None:
    for axes, unit in zip(rows[-1], ("steps", "minutes")):
        axes.set(xlabel=unit, xlim=(0, None))
    rows[-1, 0].xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in rows.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)


def _short(text: str) -> str:
    printable = "".join(letter if letter.isprintable() else "?" for letter in text)
    return printable[:_LONGEST_LABEL] + "…" * (len(printable) > _LONGEST_LABEL)
