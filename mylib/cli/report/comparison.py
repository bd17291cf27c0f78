"""Grouping runs, and choosing the step and the measure by which a task's groups are compared."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mylib.cli.report.atari_scores import random_and_human
from mylib.cli.report.differences import Difference
from mylib.cli.report.intervals import Estimate, estimate, interquartile_mean
from mylib.cli.report.records import RETURN, Record

_SAME_STEP = 0.01  # a collect may overshoot an epoch's end


@dataclass
class Group:
    """The seeds of one task and settings, and each one's score at the compared step, if any."""

    label: str
    runs: list[Record]
    scores: list[float]
    difference: Difference | None = None  # from the baseline

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        finals = [run.final_reward for run in self.runs]
        return {
            **means_of("", [self.scores]),
            **means_of("human_normalized_", [self.normalized()]),
            "final_mean": Estimate() if np.isnan(finals).any() else estimate([finals]),
        }

    @property
    def stopped_early(self) -> int:
        return sum(run.status == "stopped early" for run in self.runs)

    def normalized(self) -> list[float]:
        anchors = random_and_human(self.runs[0].task)
        if anchors is None or self.runs[0].metric != RETURN:
            return []
        random, human = anchors
        return [(score - random) / (human - random) for score in self.scores]


@dataclass
class Comparison:
    """One task's groups. `kind` is test or train; `step` is None if they share no point."""

    task: str
    kind: str
    step: float | None
    groups: list[Group]
    baseline: Group | None = None


def compare(records: list[Record], at_step: int | None = None) -> list[Comparison]:
    """Marks as left out the runs that repeat a seed, or that ended before `at_step`."""
    tasks: defaultdict[str, dict[Any, dict[Any, Record]]] = defaultdict(dict)
    for run in sorted((run for run in records if run.counts), key=lambda run: -run.env_step):
        if not run.curves:
            run.status, run.note = "left out", "it played no episodes"
        elif at_step and run.env_step < at_step:
            run.status, run.note = "left out", f"it ended before step {at_step:,}"
        elif (
            kept := tasks[run.task].setdefault(_key(run), {}).setdefault(run.seed, run)
        ) is not run:
            run.status, run.note = "left out", f"it repeats the seed of {kept.directory}"
    return [
        _compared(
            task, sorted((list(one.values()) for one in groups.values()), key=_order), at_step
        )
        for task, groups in sorted(tasks.items())
    ]


def across_games(comparisons: list[Comparison]) -> list[tuple[str, list[str], dict[str, Estimate]]]:
    """For settings that played several Atari games: a label, the games, and pooled estimates."""
    alike = defaultdict(list)
    for group in (group for comparison in comparisons for group in comparison.groups):
        if group.normalized():
            alike[_key(group.runs[0])].append(group)
    pools = [groups for groups in alike.values() if len(groups) > 1]
    return [
        (
            _label(groups[0].runs[0], [pool[0].runs[0] for pool in pools]),
            [group.runs[0].task for group in groups],
            means_of("", [group.normalized() for group in groups]),
        )
        for groups in pools
    ]


def means_of(prefix: str, tasks: list[list[float]]) -> dict[str, Estimate]:
    if not all(tasks):
        return {f"{prefix}mean": Estimate(), f"{prefix}iqm": Estimate()}
    return {f"{prefix}mean": estimate(tasks), f"{prefix}iqm": estimate(tasks, interquartile_mean)}


def _compared(task: str, groups: list[list[Record]], at_step: int | None) -> Comparison:
    runs, firsts = [run for group in groups for run in group], [group[0] for group in groups]
    kind, step = _shared_point(runs, at_step)
    scores = [[_score(run, kind, step) for run in group] if step else [] for group in groups]
    labels = [_label(first, firsts) for first in firsts]
    return Comparison(task, kind, step, list(map(Group, labels, groups, scores)))


def _shared_point(runs: list[Record], at_step: int | None) -> tuple[str, float | None]:
    """A test that every run made in the later half of the shortest; or else their training."""
    end = at_step or min(run.env_step for run in runs)
    has_training = all(
        "train" in run.curves and run.curves["train"].steps[0] <= end for run in runs
    )
    if all("test" in run.curves for run in runs):
        for step in [at_step] if at_step else runs[0].curves["test"].steps[::-1]:
            gaps = [np.abs(run.curves["test"].steps - step).min() for run in runs]
            if step and max(gaps) <= _SAME_STEP * step and (step >= end / 2 or not has_training):
                return "test", float(step)
    if has_training:
        return "train", end
    return "train" if any("train" in run.curves for run in runs) else "test", None


def _score(run: Record, kind: str, step: float) -> float:
    steps, _, returns = run.curves[kind]
    if kind == "test":
        return float(returns[np.abs(steps - step).argmin()])
    return float(returns[steps.searchsorted(step, "right") - 1])


def _key(run: Record) -> tuple[str, str]:
    # A switch that is off does not part a run from those that predate it.
    settings = {name: value for name, value in run.settings.items() if value is not False}
    return run.algorithm, json.dumps({"tag": run.tag, **settings}, sort_keys=True)


def _order(seeds: list[Record]) -> tuple[Any, ...]:
    """By each setting in turn, and numbers by their size."""
    run = seeds[0]
    values = [
        (name, (value, "") if isinstance(value, int | float) else (0, str(value)))
        for name, value in run.settings.items()
    ]
    return run.algorithm, run.tag, values


def _label(run: Record, others: list[Record]) -> str:
    """The tag or else the algorithm, and the settings in which the groups that have it differ."""
    tagged = [other for other in others if other.tag == run.tag]
    rivals = [other.settings for other in tagged if other.algorithm == run.algorithm]
    names = [run.tag] * bool(run.tag) + [run.algorithm] * (not run.tag or len(rivals) < len(tagged))
    differing = [
        f"{name}={value}"
        for name, value in run.settings.items()
        if any(one.get(name, False if value is False else None) != value for one in rivals)
    ]
    return " ".join([*names, *differing])
