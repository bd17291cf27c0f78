"""Telling many groups apart in a figure: their styles, and a legend that fits."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mylib.core.errors import UsageError

_LONGEST_LABEL = 55
_DASHES = ("-", "--", ":")
_MARKERS = ("", "o", "s", "^", "x")
_SMALLEST_POINTS = 5
_MOST_COLUMNS = 6
_LARGEST_SHARE = 0.5  # of a figure's height


def style_of(place: int) -> dict[str, Any]:
    marks = dict(
        marker=_MARKERS[place // 30 % 5], markersize=3, markevery=0.15 if place >= 30 else None
    )
    return dict(color=f"C{place % 10}", linestyle=_DASHES[place // 10 % 3], **marks)


def short(text: str) -> str:
    """Of a long label the end is kept too, as labels often differ only there."""
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[-half:]}"


def add_legend(figure: Figure, labels: list[str], points: int, may_grow: bool) -> None:
    """Below the plots, in as many columns as fit. The figure grows, or else the text shrinks."""
    width, height = figure.get_size_inches()
    for size in range(points, _SMALLEST_POINTS - 1, -1):
        for columns in range(min(len(labels), _MOST_COLUMNS), 0, -1):
            legend = _legend(figure, labels, size, columns)
            across, down = legend.get_window_extent().size / figure.dpi
            if across <= width and (may_grow or down <= _LARGEST_SHARE * height):
                return figure.set_size_inches(width, height + down * may_grow)
            legend.remove()
            if across <= width:
                break
    raise UsageError(
        f"The names of {len(labels)} groups do not fit in {width:g}x{height:g} inches. Give a "
        "larger --figure-size, or leave it out."
    )


def _legend(figure: Figure, labels: list[str], size: int, columns: int) -> Any:
    styles: list[Any] = [style_of(k) | {"markevery": None} for k in range(len(labels))]
    lines = [Line2D([], [], **style) for style in styles]
    spacing: Any = dict(frameon=False, columnspacing=1, labelspacing=0.3, handletextpad=0.5)
    legend = figure.legend(
        lines,
        [""] * len(labels),
        loc="outside lower center",
        ncols=columns,
        fontsize=size,
        **spacing,
    )
    for text, label in zip(legend.get_texts(), labels):
        text.set(text=short(label), parse_math=False)
    return legend
