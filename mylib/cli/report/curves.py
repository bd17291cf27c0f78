"""Learning curves: a page's picture of one task, and the points that any picture is drawn from."""

import io
import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from mylib.cli.report.comparison import Comparison, Group
from mylib.cli.report.intervals import mean_and_bounds
from mylib.cli.report.legends import add_legend, short, style_of

KINDS = {"train": "training", "test": "test"}
Seeds = list[tuple[np.ndarray, np.ndarray]]

_POINTS = 100
_MOST_GROUPS_WITH_BANDS = 8  # more would hide the lines


def draw(comparison: Comparison) -> bytes:
    """A PNG. Each seed is a thin line. Their mean and its interval go as far as all of them do."""
    groups = comparison.groups
    found = {kind for group in groups for run in group.runs for kind in run.curves}
    kinds = [kind for kind in KINDS if kind in found]
    figure = Figure((10, 0.6 + 2.4 * len(kinds)), dpi=100, layout="constrained")
    rows = figure.subplots(len(kinds), 2, sharex="col", sharey="row", squeeze=False)
    for kind, (by_step, by_time) in zip(kinds, rows):
        for axes, by_minutes in ((by_step, False), (by_time, True)):
            lines = [(seeds_of(group, kind, by_minutes), k) for k, group in enumerate(groups)]
            draw_groups(axes, lines, shows_seeds=True)
        if comparison.step and comparison.kind == kind:
            by_step.axvline(comparison.step, color="grey", linestyle=":")
        by_step.set_ylabel(
            short(f"{KINDS[kind]} {groups[0].runs[0].metric.name}"), parse_math=False
        )
    for axes, unit in zip(rows[-1], ("steps", "minutes")):
        axes.set(xlabel=unit, xlim=(0, None))
    rows[-1, 0].xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.suptitle(short(comparison.task), parse_math=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's table has the text
        labels = [f"{k}. {group.label}" for k, group in enumerate(groups, 1)]
        add_legend(figure, labels, points=10, may_grow=True)
        figure.savefig(picture := io.BytesIO(), format="png")
    return picture.getvalue()


def seeds_of(group: Group, kind: str, by_minutes: bool = False) -> Seeds:
    curves = [run.curves[kind] for run in group.runs if kind in run.curves]
    return [(one.seconds / 60 if by_minutes else one.steps, one.returns) for one in curves]


def mean_curve(seeds: Seeds) -> np.ndarray:
    """[4, points]: the places that all seeds reach, and the mean there with its bounds.

    They are the seeds' own places if those are few, and otherwise evenly spaced.
    """
    first, last = max(x[0] for x, _ in seeds), min(x[-1] for x, _ in seeds)
    places = np.unique(np.concatenate([x[(first <= x) & (x <= last)] for x, _ in seeds]))
    places = places if len(places) <= 2 * _POINTS else np.linspace(first, last, _POINTS)
    return np.vstack(
        [places, mean_and_bounds(np.array([np.interp(places, *one) for one in seeds]))]
    )


def draw_groups(axes: Axes, groups: list[tuple[Seeds, int]], shows_seeds: bool) -> None:
    """Each group comes with its place in the legend."""
    is_sparse, bands = len(groups) <= _MOST_GROUPS_WITH_BANDS, []
    for seeds, place in (group for group in groups if group[0]):
        style: Any = style_of(place)
        for x, y in seeds if shows_seeds and is_sparse and len(seeds) > 1 else ():
            axes.plot(x, y, alpha=0.35, linewidth=0.7, **style | {"marker": ""})
        x, middle, low, high = mean_curve(seeds)
        axes.plot(x, middle, linewidth=1.5, **style | ({"marker": "o"} if len(x) == 1 else {}))
        bands += [(x, low, high, style["color"])] * (is_sparse and len(seeds) > 1)
    # The interval of a few seeds can be far wider than any score, and must not set the scale.
    scores = [extreme(y) for seeds, _ in groups for _, y in seeds for extreme in (np.min, np.max)]
    if bands and not shows_seeds:
        axes.update_datalim([(bands[0][0][0], score) for score in scores if len(bands[0][0])])
        axes.autoscale_view()
    limits = axes.get_ylim()
    for x, low, high, colour in bands:
        axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set_ylim(limits, auto=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
