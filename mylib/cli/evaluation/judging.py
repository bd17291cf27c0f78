"""Judging one or more runs on the episodes that none of them has seen."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mylib.cli.evaluation.episodes import load_for_agent, used_by, without
from mylib.core.errors import UsageError
from mylib.data import ReplayBuffer
from mylib.data.files.loading import is_pickle
from mylib.evaluation.verdicts import Evaluation, Judge
from mylib.run import load_agent
from mylib.run.settings.config_file import CONFIG_NAME, saved_settings

_USUAL_GAMMA = 0.99


@dataclass
class Ranking:
    """
    Attributes:
        runs: each with its evaluation, from the highest value to the lowest.
        left_out: the file's episodes that a run had used.
        returns: the discounted return of each of the others.
    """

    data: str
    runs: list[tuple[Path, Evaluation]]
    left_out: int
    returns: np.ndarray

    def as_json(self) -> dict[str, Any]:
        """The first run's figures, with every run's under "runs"."""
        each = [{"run": str(run), **asdict(found)} for run, found in self.runs]
        return _finite(
            {**each[0], "data": self.data, "episodes_left_out": self.left_out, "runs": each}
        )


def rank(runs: Sequence[Path], data: str | None, gamma: float | None, confidence: float) -> Ranking:
    """`confidence` holds for all of the runs at once, so the best of many is not flattered."""
    if not 0 < confidence < 1:
        raise UsageError(f"--confidence must be between 0 and 1, got {confidence}.")
    agents = [load_agent(run, deterministic=True) for run in runs]
    settings = [saved_settings(f) if (f := run / CONFIG_NAME).is_file() else {} for run in runs]
    if gamma is None:
        gamma = _shared([one.get("gamma", _USUAL_GAMMA) for one in settings], "--gamma")
    if data is None:
        data = _shared([one.get("load_buffer_name") for one in settings], "--data")
        if not data or is_pickle(data):  # which can run code, so the user names it
            raise UsageError("Name the file to judge by, with --data FILE.")
    kinds = [repr((one.table, one.observation_space, one.action_space)) for one in agents]
    buffers: dict[str, ReplayBuffer] = {}
    for kind, agent in zip(kinds, agents):
        buffers[kind] = buffers.get(kind) or load_for_agent(data, agent)
    used = np.any(
        [used_by(run, own, buffers[kind]) for run, own, kind in zip(runs, settings, kinds)], 0
    )
    if (~used).sum() < 2 and used.any():
        raise UsageError(
            f"Of the {len(used):,} episodes in {data}, {used.sum():,} were used in training, and "
            "estimates from those would be too optimistic. Train without --task and with a larger "
            "--held-out, or give --data a file of other episodes."
        )
    judges = {kind: Judge(without(buffer, used), gamma) for kind, buffer in buffers.items()}
    each = 1 - (1 - confidence) / len(runs)
    found = [judges[kind].evaluate(agent, each) for kind, agent in zip(kinds, agents)]
    ranked = sorted(zip(runs, found), key=lambda pair: -pair[1].value)
    return Ranking(data, ranked, int(used.sum()), judges[kinds[0]].returns)


def _shared(values: list[Any], flag: str) -> Any:
    if len(set(values)) > 1:
        raise UsageError(
            f"The runs were trained with {sorted(map(str, set(values)))}. Give {flag}."
        )
    return values[0]


def _finite(plain: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(plain, dict):
        return {key: _finite(value) for key, value in plain.items()}
    if isinstance(plain, list | tuple):
        return list(map(_finite, plain))
    return None if isinstance(plain, float) and not math.isfinite(plain) else plain
