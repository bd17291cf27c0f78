"""Writing a report's files, and its few lines for the terminal."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from mylib.cli.report import curves, figure, page
from mylib.cli.report.baselines import chance_of_improvement, sentence, set_baselines
from mylib.cli.report.comparison import Comparison, compare
from mylib.cli.report.intervals import Estimate
from mylib.cli.report.records import Metric, Record, find_runs, read_run
from mylib.core.errors import UsageError, did_you_mean
from mylib.core.files import atomic_path, require_writable
from mylib.core.tables import as_csv

PAGE_NAME = "report.html"
_RUN_COLUMNS = ("seed", "env_step", "seconds", "final_reward", "status", "note")


class Request(NamedTuple):
    """The command's flags."""

    at_step: int | None = None
    baseline: str | None = None
    metric: str = "return"
    figure: str | None = None
    figure_size: str | None = None


def write_report(folders: list[str], destination: Path, asked: Request) -> list[str]:
    """Returns the lines to show."""
    if asked.at_step is not None and asked.at_step < 1:
        raise UsageError(f"--at-step must be above 0, got {asked.at_step}.")
    if asked.figure_size and not asked.figure:
        raise UsageError("--figure-size describes a figure. Add --figure FILE.pdf.")
    ending = figure.format_of(asked.figure) if asked.figure else ""
    size = figure.parse_size(asked.figure_size) if asked.figure_size else None
    records = _read_runs(folders, metric := Metric.parse(asked.metric))
    comparisons = compare(records, asked.at_step)
    if asked.baseline:
        set_baselines(comparisons, asked.baseline)
    try:
        destination.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write to {destination}: {error.strerror}.") from None
    shown = [destination / PAGE_NAME, *([Path(asked.figure)] if asked.figure else [])]
    for path in shown:
        require_writable(path)
    files = (
        {Path(asked.figure): figure.draw_figure(comparisons, ending, size)} if asked.figure else {}
    )
    files |= {destination / name: one for name, one in _files(records, comparisons, metric).items()}
    for path, content in files.items():
        with atomic_path(path) as partial:
            partial.write_bytes(content)
    wrote = " and ".join(map(str, shown))
    lines = [*_summary(records, comparisons, metric), f"Wrote {wrote}"]
    return ["".join(c if c.isprintable() else " " for c in line) for line in lines]


def _read_runs(folders: list[str], metric: Metric) -> list[Record]:
    if not (records := [read_run(folder, metric) for folder in find_runs(folders)]):
        raise UsageError(f"There are no runs in {', '.join(folders)}.")
    known = list(dict.fromkeys(name for run in records for name in run.metrics))
    if known and metric.name not in known:
        others = f"They have {', '.join(known)}; --log-info adds more in training."
        raise UsageError(
            f"No run logged {metric.name!r}. {did_you_mean(metric.name, known, others)}"
        )
    return records


def _files(
    records: list[Record], comparisons: list[Comparison], metric: Metric
) -> dict[str, bytes]:
    pictures = [curves.draw(comparison) for comparison in comparisons]
    html = page.render(records, comparisons, pictures, metric)
    files = {
        "groups.csv": as_csv(list(_group_rows(comparisons, metric))),
        "runs.csv": as_csv(list(_run_rows(records, comparisons))),
        "curves.csv": as_csv(list(_curve_rows(comparisons, metric))),
        PAGE_NAME: html.encode(errors="backslashreplace"),
    }
    for comparison, picture in zip(comparisons, pictures):
        name = "curves-" + re.sub(r"[^a-z0-9]+", "-", comparison.task.lower())[-80:].strip("-")
        files[f"{name}-{len(files)}.png" if f"{name}.png" in files else f"{name}.png"] = picture
    return files


def _summary(records: list[Record], comparisons: list[Comparison], metric: Metric) -> Iterator[str]:
    for comparison in comparisons:
        yield f"{comparison.task}. {page.basis(comparison, metric)}"
        for group in comparison.groups:
            score = page.shown(group.estimates["mean"]) or "no score"
            early = f", {group.stopped_early} stopped early" if group.stopped_early else ""
            role = ", the baseline" * (group is comparison.baseline)
            yield f"  {group.label}: {score} (seeds: {len(group.runs)}{early}){role}"
            if group.difference and comparison.baseline:
                gap, chance = (
                    page.shown(group.difference.estimate),
                    chance_of_improvement(group, metric),
                )
                yield f"    Difference: {gap}. {page.chance_title(metric)}: {chance:.0%}."
                yield f"    {sentence(group, comparison.baseline, metric)}"
    yield from (f"{run.status}: {run.directory}: {run.note}" for run in records if not run.counts)
    if all(not one.baseline for one in comparisons) and any(one.groups[1:] for one in comparisons):
        yield "To learn whether the groups differ, name one as --baseline."


def _group_rows(comparisons: list[Comparison], metric: Metric) -> Iterator[dict[str, Any]]:
    chance = page.chance_title(metric).lower().replace(" ", "_")
    for comparison in comparisons:
        for group in comparison.groups:
            gap = {"difference": group.difference.estimate if group.difference else Estimate()}
            yield {
                "task": comparison.task,
                "group": group.label,
                "seeds": len(group.runs),
                "stopped_early": group.stopped_early,
                "step": comparison.step,
                "measure": comparison.kind if comparison.step else None,
                "metric": metric.name,
                **{
                    name + suffix: number
                    for name, estimate in (group.estimates | gap).items()
                    for suffix, number in zip(("", "_low", "_high"), estimate)
                },
                chance: chance_of_improvement(group, metric),
                "baseline": comparison.baseline.label if comparison.baseline else None,
                "verdict": sentence(group, comparison.baseline or group, metric),
            }


def _curve_rows(comparisons: list[Comparison], metric: Metric) -> Iterator[dict[str, Any]]:
    for comparison, kind in product(comparisons, curves.KINDS):
        for group in comparison.groups:
            seeds = curves.seeds_of(group, kind)
            names = dict(task=comparison.task, group=group.label, kind=kind, metric=metric.name)
            for point in curves.mean_curve(seeds).T.tolist() if seeds else ():
                yield {
                    **names,
                    "seeds": len(seeds),
                    **dict(zip(("step", "mean", "low", "high"), point)),
                }


def _run_rows(records: list[Record], comparisons: list[Comparison]) -> Iterator[dict[str, Any]]:
    groups = [group for comparison in comparisons for group in comparison.groups]
    labels = {run.directory: group.label for group in groups for run in group.runs}
    scores = {run.directory: x for group in groups for run, x in zip(group.runs, group.scores)}
    for run in records:
        yield {
            "run": str(run.directory),
            "task": run.task,
            "group": labels.get(run.directory),
            "score": scores.get(run.directory),
            **{name: getattr(run, name) for name in _RUN_COLUMNS},
        }
