"""The report as one HTML page, which runs no script and loads nothing."""

import base64
import math
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from mylib.cli.report.baselines import chance_of_improvement, sentence
from mylib.cli.report.comparison import Comparison, Group, across_games
from mylib.cli.report.intervals import Estimate
from mylib.cli.report.records import TRAINING_WINDOW, Metric, Record

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Report on runs</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; overflow-wrap: anywhere }
img { max-width: 100% }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #ddd; text-align: left }
td:first-child { overflow-wrap: anywhere; min-width: 12rem }
</style>
<h1>Report on runs</h1>
"""
_METHOD = (
    "Brackets and bands are 95% intervals across seeds. IQM is the mean without the lowest and "
    "highest quarters; its interval is bootstrapped, and too narrow with few seeds. The final "
    "score is that of each run's saved policy, whenever the run ended, so it is not at equal steps."
)
_COLUMNS = {
    "mean": "Mean",
    "iqm": "IQM",
    "human_normalized_mean": "Human-normalised mean",
    "human_normalized_iqm": "Human-normalised IQM",
    "final_mean": "Final score",
}


def render(
    records: list[Record], comparisons: list[Comparison], pictures: list[bytes], metric: Metric
) -> str:
    counted = sum(run.counts for run in records)
    parts = [_HEAD, _tag("p", f"{counted} of {len(records)} runs are compared. {_METHOD}")]
    for comparison, picture in zip(comparisons, pictures):
        parts += [
            _tag("h2", comparison.task),
            _tag("p", basis(comparison, metric)),
            _groups(comparison),
        ]
        parts += _differences(comparison, metric)
        source = f"data:image/png;base64,{base64.b64encode(picture).decode()}"
        parts += [f'<p><img alt="Curves against steps and against time" src="{source}">']
    if pools := across_games(comparisons):
        rows = [(label, ", ".join(games), *map(shown, two.values())) for label, games, two in pools]
        parts += [
            _tag("h2", "Across Atari games"),
            _tag("p", "Human-normalised scores of all runs, each at its own game's compared step."),
            _table(("Settings", "Games", "Mean", "IQM"), rows),
        ]
    runs = [
        (run.directory, run.status, _count(run.env_step), _number(run.final_reward), run.note)
        for run in sorted(records, key=lambda run: run.counts)
    ]
    parts += [_tag("h2", "Runs"), _table(("Run", "Status", "Steps", "Final score", "Note"), runs)]
    return "\n".join(parts) + "\n"


def basis(comparison: Comparison, metric: Metric) -> str:
    if comparison.step is None:
        return "These runs have no step in common at which all have a score."
    measure = {
        "test": "each run's test",
        "train": f"each run's last {TRAINING_WINDOW} training episodes",
    }
    where = measure[comparison.kind]
    return f"Compared at step {comparison.step:,.0f}, by the {metric.name} in {where}."


def chance_title(metric: Metric) -> str:
    return "Probability of improvement" if metric.better else "Probability of being higher"


def shown(estimate: Estimate) -> str:
    value, low, high = map(_number, estimate)
    return f"{value} [{low},\N{NO-BREAK SPACE}{high}]" if low else value


def _groups(comparison: Comparison) -> str:
    groups = comparison.groups
    names = [name for name in _COLUMNS if any(shown(group.estimates[name]) for group in groups)]
    rows = [
        (
            f"{k}. {group.label}",
            len(group.runs),
            *(shown(group.estimates[n]) for n in names),
            *_ends(group),
        )
        for k, group in enumerate(groups, 1)
    ]
    ends = ("Median steps", "Median minutes", "Stopped early")
    return _table(("Settings", "Seeds", *(_COLUMNS[name] for name in names), *ends), rows)


def _differences(comparison: Comparison, metric: Metric) -> list[str]:
    if (baseline := comparison.baseline) is None:
        return []
    rows = [
        (
            f"{k}. {group.label}",
            shown(group.difference.estimate),
            f"{chance_of_improvement(group, metric):.0%}",
            sentence(group, baseline, metric),
        )
        for k, group in enumerate(comparison.groups, 1)
        if group.difference
    ]
    method = "The intervals hold for all groups at once, so they widen with the number of groups."
    head = ("Settings", "Difference", chance_title(metric), "Verdict")
    return [_tag("h3", f"Against {baseline.label}"), _tag("p", method), _table(head, rows)]


def _ends(group: Group) -> tuple[str, str, str]:
    steps, seconds = np.median([(run.env_step, run.seconds) for run in group.runs], 0)
    early = f"{group.stopped_early} of {len(group.runs)}" if group.stopped_early else "none"
    return _count(steps), f"{seconds / 60:.1f}", early


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["".join(_tag("th", cell) for cell in head)]
    lines += ["".join(_tag("td", cell) for cell in row) for row in rows]
    return "<div><table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table></div>"


def _tag(name: str, text: object) -> str:
    return f"<{name}>{escape(str(text))}</{name}>"


def _count(value: float) -> str:
    return "" if math.isnan(value) else f"{value:,.0f}"


def _number(value: float) -> str:
    return _count(value) if not abs(value) < 99.95 else f"{value:.3g}"
