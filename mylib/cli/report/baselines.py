"""Finding the group that `--baseline` names, and putting each other group's difference in words."""

import math
import re
from typing import Any

from mylib.cli.report.comparison import Comparison, Group
from mylib.cli.report.differences import FEWEST_SEEDS, difference
from mylib.cli.report.records import Metric, Record
from mylib.core.errors import UsageError, did_you_mean

_LABELS_SHOWN = 4


def set_baselines(comparisons: list[Comparison], wanted: str) -> None:
    """A task that has no such group is left without one."""
    for comparison in comparisons:
        groups = comparison.groups
        found = [group for group in groups if group.label == wanted]
        found = found or [group for group in groups if _fits(group.runs[0], wanted)]
        found = [group for group in found if not group.runs[0].tag] or found  # a tag is a variant
        if len(found) > 1:
            raise UsageError(
                f"--baseline {wanted} fits {len(found)} groups of {comparison.task}. Add a setting "
                f"that tells them apart: {_some(found)}"
            )
        for base in found:
            comparison.baseline = base
            for group in groups:
                if group is not base and group.scores:
                    group.difference = difference(group.scores, base.scores, len(groups) - 1)
    groups = [group for comparison in comparisons for group in comparison.groups]
    if groups and not any(comparison.baseline for comparison in comparisons):
        words = {word for group in groups for word in (group.label, *group.label.split())}
        hint = did_you_mean(wanted, sorted(words), f"They are: {_some(groups)}")
        raise UsageError(f"No group fits --baseline {wanted}. {hint}")


def chance_of_improvement(group: Group, metric: Metric) -> float:
    """For a metric that is not known to be better one way, the chance of being higher."""
    if group.difference is None:
        return math.nan
    return (
        1 - group.difference.chance_higher if metric.better < 0 else group.difference.chance_higher
    )


def sentence(group: Group, baseline: Group, metric: Metric) -> str:
    if (found := group.difference) is None:
        return ""
    if min(len(group.scores), len(baseline.scores)) < FEWEST_SEEDS:
        return f"These seeds cannot tell: each side needs at least {FEWEST_SEEDS}."
    if not found.sign:
        return "These seeds cannot tell it from the baseline."
    side = f"{metric.name} is {'higher' if found.sign > 0 else 'lower'}"
    if not metric.better:
        return f"Its {side} than the baseline's."
    verdict = "better" if found.sign == metric.better else "worse"
    return f"It is {verdict} than the baseline: its {side}."


def _fits(run: Record, wanted: str) -> bool:
    if wanted == run.tag:
        return True
    settings = {"algorithm": run.algorithm, "tag": run.tag, **run.all_settings}
    for condition in re.split(r"[\s,]+(?=[A-Za-z_][\w-]*(?:=|[\s,]|$))", wanted.strip()):
        name, is_setting, text = condition.partition("=")
        name = name.lstrip("-").replace("-", "_")
        if not is_setting and condition not in (run.tag, run.algorithm):
            return False
        if is_setting and not (name in settings and _equals(settings[name], text)):
            return False
    return True


def _equals(value: Any, text: str) -> bool:
    """3e-4 is 0.0003, and 64x64 is [64, 64]."""
    if isinstance(value, list):
        parts = (
            re.split(r"[\s,]+|(?<=\d)x(?=\d)", text.strip("[]() ")) if text.strip("[]() ") else []
        )
        return len(parts) == len(value) and all(map(_equals, value, parts))
    if type(value) not in (int, float):
        return text == value if isinstance(value, str) else text.lower() == str(value).lower()
    try:
        return float(text) == value
    except ValueError:
        return False


def _some(groups: list[Group]) -> str:
    return "; ".join(g.label for g in groups[:_LABELS_SHOWN]) + "; …" * (
        len(groups) > _LABELS_SHOWN
    )
