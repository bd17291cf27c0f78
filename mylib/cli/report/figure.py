"""A figure for a paper: one panel of mean curves for each task, at an exact size."""

import io
import math
import re
import warnings
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from mylib.cli.report.comparison import Comparison
from mylib.cli.report.curves import KINDS, draw_groups, seeds_of
from mylib.cli.report.legends import add_legend, short
from mylib.core.errors import UsageError

_FORMATS = ("pdf", "svg", "png")
_POINTS = 8
_PANELS_ACROSS = 4
_SMALLEST, _LARGEST = 1.5, 40  # inches
# Publishers refuse the Type 3 fonts that matplotlib embeds by default.
_STYLE = {"font.size": _POINTS, "axes.titlesize": _POINTS, "pdf.fonttype": 42}


def format_of(path: str) -> str:
    if (ending := Path(path).suffix.lower()[1:]) not in _FORMATS:
        raise UsageError(f"Give --figure a file name that ends in .pdf, .svg or .png: {path}")
    return ending


def parse_size(text: str) -> tuple[float, float]:
    found = re.fullmatch(r"(\d+\.?\d*)\s*[x×, ]\s*(\d+\.?\d*)", text.strip().lower())
    if not (found and all(_SMALLEST <= float(side) <= _LARGEST for side in found.groups())):
        raise UsageError(
            f"Write --figure-size as 5.5x3, in inches from {_SMALLEST} to {_LARGEST}: {text!r}"
        )
    return float(found[1]), float(found[2])


def draw_figure(
    comparisons: list[Comparison], ending: str, size: tuple[float, float] | None
) -> bytes:
    """A group has the same style in each panel."""
    if not comparisons:
        raise UsageError("There is no finished run to draw.")
    labels = list(dict.fromkeys(group.label for one in comparisons for group in one.groups))
    columns = min(len(comparisons), _PANELS_ACROSS)
    rows = math.ceil(len(comparisons) / columns)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(
            size or (max(5.5, 2.4 * columns), 2.6 * rows), dpi=200, layout="constrained"
        )
        for place, comparison in enumerate(comparisons):
            axes, kind = figure.add_subplot(rows, columns, place + 1), comparison.kind
            lines = [(seeds_of(one, kind), labels.index(one.label)) for one in comparison.groups]
            draw_groups(axes, lines, shows_seeds=False)
            metric = comparison.groups[0].runs[0].metric
            axes.set_title(short(comparison.task), parse_math=False)
            axes.set_ylabel(short(f"{KINDS[kind]} {metric.name}"), parse_math=False)
            axes.set(xlabel="steps", xlim=(0, None))
            axes.xaxis.set(major_locator=MaxNLocator(5), major_formatter=EngFormatter(sep=""))
        add_legend(figure, labels, _POINTS, may_grow=size is None)
        figure.savefig(content := io.BytesIO(), format=ending)
    return content.getvalue()
