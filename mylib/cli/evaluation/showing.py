"""A ranking, as lines of text and as a picture."""

from pathlib import Path

import numpy as np

from mylib.cli.evaluation.judging import Ranking
from mylib.cli.summary import as_table, printable
from mylib.core.files import atomic_path
from mylib.evaluation.verdicts import FQE, SIMULATION, WDR, WIS, Evaluation

_NAMES = {
    FQE: "fitted Q",
    WIS: "weighted importance sampling",
    WDR: "weighted doubly robust",
    SIMULATION: "simulation",
}
_COLOURS = {"better": "#228833", "worse": "#cc3311", "unknown": "#666666"}
_LOG_COLOUR = "#4477aa"
_LONGEST_LABEL = 36


def lines(ranking: Ranking) -> list[str]:
    first = ranking.runs[0][1]
    fitted = "The log has no probabilities, so a model of its behaviour was fitted."
    return [
        f"Judged on {first.episodes:,} episodes of {printable(ranking.data)}, leaving out "
        f"{ranking.left_out:,} that were used in training.",
        f"A value is the return of up to {first.horizon:,} step(s), discounted by {first.gamma:g}. "
        f"Intervals are at {first.confidence * 100:.3g}%.",
        *[fitted] * (first.behaviour == "fitted"),
        "",
        *(_one(first) if len(ranking.runs) == 1 else _several(ranking)),
        "This assumes that the observations hold everything that the logged decisions depended on.",
    ]


def draw(ranking: Ranking, path: str) -> None:
    """The log's returns above, and each run's value below, on one axis."""
    from matplotlib.figure import Figure

    count, first = len(ranking.runs), ranking.runs[0][1]
    figure = Figure(figsize=(7.2, 2.6 + 0.4 * count), dpi=120, layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 1 + count))
    above.hist(
        ranking.returns, bins=min(40, 5 + first.episodes // 4), color=_LOG_COLOUR, alpha=0.45
    )
    above.set_ylabel("logged episodes")
    rows = [("the log", first.logged_value, first.logged_interval, _LOG_COLOUR)]
    for run, one in ranking.runs:
        label = f"{_shortened(run)}: {one.verdict}"
        rows.append((label, one.value, one.value_interval, _COLOURS[one.verdict]))
    for place, (_, value, interval, colour) in enumerate(rows):
        below.plot(interval, [place, place], color=colour, linewidth=2)
        below.plot(value, place, "o", color=colour)
    below.set_yticks(np.arange(len(rows)), [row[0] for row in rows], parse_math=False)
    below.set_ylim(len(rows) - 0.4, -0.6)
    below.set_xlabel(f"discounted return, with {first.confidence * 100:.3g}% intervals of the mean")
    for axes in (above, below):
        axes.axvline(first.logged_value, color=_LOG_COLOUR, linewidth=1, linestyle=":")
        axes.spines[["top", "right"]].set_visible(False)
    with atomic_path(path) as partial:
        figure.savefig(partial)


def _one(found: Evaluation) -> list[str]:
    rows = [
        ("", "value", "interval"),
        (f"the policy, by {_NAMES[found.estimator]}", *_cells(found.value, found.value_interval)),
        ("the log", *_cells(found.logged_value, found.logged_interval)),
        ("the difference", *_cells(found.difference, found.difference_interval)),
    ]
    others = (
        f"{_NAMES[name]} {'has no weight left' if one is None else format(one['value'], '.4g')}"
        for name, one in found.estimates.items()
        if name != found.estimator
    )
    return [
        as_table(rows),
        "",
        f"Other estimates: {', '.join(others)}.",
        f"Importance weights rest on {found.effective_episodes:,.0f} episode(s), and "
        f"{found.unsupported:.1%} of the policy's decisions are rare in the log.",
        f"Verdict: {found.verdict}. {found.reason}",
    ]


def _several(ranking: Ranking) -> list[str]:
    first = ranking.runs[0][1]
    rows = [("run", "value", "interval", "difference", "interval", "rare", "verdict")]
    for run, one in ranking.runs:
        cells = (
            *_cells(one.value, one.value_interval),
            *_cells(one.difference, one.difference_interval),
        )
        rows.append((str(run), *cells, f"{one.unsupported:.0%}", one.verdict))
    rows.append(("the log", *_cells(first.logged_value, first.logged_interval), "", "", "", ""))
    doubts = [
        f"{printable(run)}: {one.reason}" for run, one in ranking.runs if one.verdict == "unknown"
    ]
    return [as_table(rows), "", *doubts]


def _cells(value: float, interval: tuple[float, float]) -> tuple[str, str]:
    low, high, middle = (f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.4g}" for x in (*interval, value))
    return middle, f"{low} to {high}"


def _shortened(run: Path) -> str:
    name = printable(run)
    return name if len(name) <= _LONGEST_LABEL else f"…{name[-_LONGEST_LABEL:]}"
