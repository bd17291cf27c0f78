"""Collecting from envs that take unequal times, without waiting for the slowest."""

import copy
from typing import Any

import numpy as np

from mylib.core.overrides import stock
from mylib.data.batch import Batch
from mylib.data.collect.actor import Choice
from mylib.data.collect.collector import Collector
from mylib.env.backend import Step


@stock
class AsyncCollector(Collector):
    """A `Collector` for a vector env with `wait_num` or `timeout`.

    It acts in each env as soon as that has answered, so fast envs give more of the steps. Those
    still under way when `collect` returns are stored by the next call. A run need not repeat from
    its seed, and its open episodes are not resumed from a checkpoint.
    """

    _steps_together = False

    def reset_env(self, gym_reset_kwargs: dict[str, Any] | None = None) -> None:
        self._under_way: dict[int, Batch] = {}  # what each busy env was told to do
        super().reset_env(gym_reset_kwargs)

    def _advance(
        self, ids: np.ndarray, random: bool, reset_kwargs: dict[str, Any]
    ) -> tuple[Step, Choice, np.ndarray]:
        if self._backend.lockstep:
            return super()._advance(ids, random, reset_kwargs)
        idle, env_actions = np.setdiff1d(ids, list(self._under_way)), np.empty(0)
        if len(idle):
            with self.times.acting:
                chosen = self._choose(idle, random)
                env_actions = self._actor.env_actions(chosen.act, idle)
            rows = Batch(act=chosen.act, extras=chosen.extras)
            rows.log_prob = (
                np.full(len(idle), np.nan) if chosen.log_prob is None else chosen.log_prob
            )
            self._under_way |= {
                k: copy.deepcopy(rows[[row]]) for row, k in enumerate(idle.tolist())
            }
        with self.times.emulating:
            step = self._backend.advance(env_actions, idle, reset_kwargs)
        rows = Batch.cat([self._under_way.pop(k) for k in step.ids.tolist()])
        return (
            step,
            Choice(rows.act, rows.extras, rows.log_prob if self.record_log_prob else None),
            step.ids,
        )

    def _restart(self, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> None:
        for k in ids.tolist():
            self._under_way.pop(k, None)
        super()._restart(ids, reset_kwargs)
