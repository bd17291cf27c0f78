"""The chart that `mylib inspect` draws of a buffer."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from mylib.cli.summary import Summary, printable
from mylib.core.errors import UsageError
from mylib.core.files import atomic_path, require_writable

_COLOUR = "#4477aa"
_FIELDS_DRAWN = 8


def check_plot_path(path: str) -> None:
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"Give --plot a file name that ends in .png, .svg or .pdf: {path}")
    require_writable(path)


def plot(summary: Summary, path: str) -> None:
    figure = Figure(figsize=(8, 5.4), dpi=120, layout="constrained")
    figure.suptitle(printable(Path(summary.source).name), parse_math=False)
    returns, lengths, actions, sizes = figure.subplots(2, 2).flat
    for axes, values, name in (
        (returns, summary.returns, "return"),
        (lengths, summary.lengths, "length"),
    ):
        axes.hist(values[np.isfinite(values)], bins=20, color=_COLOUR)
        axes.set(xlabel=name, ylabel="whole episodes")
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    actions.bar(list(summary.action_shares), list(summary.action_shares.values()), color=_COLOUR)
    actions.set(xlabel="action", ylabel="share of rows", visible=bool(summary.action_shares))
    actions.yaxis.set_major_formatter(PercentFormatter(1))
    largest = sorted(summary.fields, key=lambda field: field.size)[-_FIELDS_DRAWN:]
    sizes.barh(range(len(largest)), [max(1, field.size) for field in largest], color=_COLOUR)
    names = [printable(field.name)[:30] for field in largest]
    sizes.set_yticks(range(len(largest)), names, parse_math=False)
    sizes.set(xlabel="size in memory", xscale="log" if largest else "linear")
    sizes.xaxis.set_major_formatter(EngFormatter("B"))
    sizes.tick_params(axis="x", which="minor", labelbottom=False)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with atomic_path(path) as partial:
        figure.savefig(partial)
