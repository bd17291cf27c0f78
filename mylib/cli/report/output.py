"""Writing a report's files, and its few lines for the terminal."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mylib.cli.report import curves, page
from mylib.cli.report.comparison import Comparison, compare
from mylib.cli.report.records import Record, find_runs, read_run
from mylib.core.errors import UsageError
from mylib.core.files import atomic_path, require_writable

PAGE_NAME = "report.html"
_RUN_COLUMNS = ("seed", "env_step", "seconds", "final_reward", "status", "note")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")  # which a spreadsheet would run


def write_report(folders: list[str], destination: Path, at_step: int | None) -> list[str]:
    """Returns the lines to show."""
    if at_step is not None and at_step < 1:
        raise UsageError(f"--at-step must be above 0, got {at_step}.")
    if not (directories := list(find_runs(folders))):
        raise UsageError(f"There are no runs in {', '.join(folders)}.")
    try:
        destination.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write to {destination}: {error.strerror}.") from None
    require_writable(destination / PAGE_NAME)
    comparisons = compare(records := [read_run(folder) for folder in directories], at_step)
    pictures = [curves.draw(comparison) for comparison in comparisons]
    texts = {
        "groups.csv": _as_csv(list(_group_rows(comparisons))),
        "runs.csv": _as_csv(list(_run_rows(records, comparisons))),
        PAGE_NAME: page.render(records, comparisons, pictures),
    }
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    for comparison, picture in zip(comparisons, pictures):
        name = "curves-" + re.sub(r"[^a-z0-9]+", "-", comparison.task.lower())[-80:].strip("-")
        files[f"{name}-{len(files)}.png" if f"{name}.png" in files else f"{name}.png"] = picture
    for name, content in files.items():
        with atomic_path(destination / name) as partial:
            partial.write_bytes(content)
    lines = [*_summary(records, comparisons), f"Wrote {destination / PAGE_NAME}"]
    return ["".join(c if c.isprintable() else " " for c in line) for line in lines]


def _summary(records: list[Record], comparisons: list[Comparison]) -> Iterator[str]:
    for comparison in comparisons:
        yield f"{comparison.task}. {page.basis(comparison)}"
        for group in comparison.groups:
            score = page.shown(group.estimates["mean"]) or "no score"
            early = f", {group.stopped_early} stopped early" if group.stopped_early else ""
            yield f"  {group.label}: {score} (seeds: {len(group.runs)}{early})"
    yield from (f"{run.status}: {run.directory}: {run.note}" for run in records if not run.counts)


def _group_rows(comparisons: list[Comparison]) -> Iterator[dict[str, Any]]:
    for comparison in comparisons:
        for group in comparison.groups:
            yield {
                "task": comparison.task,
                "group": group.label,
                "seeds": len(group.runs),
                "stopped_early": group.stopped_early,
                "step": comparison.step,
                "measure": comparison.kind if comparison.step else None,
                **{
                    name + suffix: number
                    for name, estimate in group.estimates.items()
                    for suffix, number in zip(("", "_low", "_high"), estimate)
                },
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


def _as_csv(rows: list[dict[str, Any]]) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerows([rows[0], *(map(_cell, row.values()) for row in rows)] if rows else [])
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return "'" * bool(_FORMULA.match(value)) + value
    return None if isinstance(value, float) and math.isnan(value) else value
