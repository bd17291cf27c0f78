"""What the bonuses that train networks share."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.rng import new_generator
from mylib.data import Batch, tree
from mylib.data.batch import wrap
from mylib.data.store.windows import flattened
from mylib.exploration.bonus import Bonus
from mylib.optim import descend


@recorded
class LearnedBonus(Bonus):
    """Trains its networks with an Adam of its own, in one shuffled pass over each update's batch.

    Args:
        batch_size: rows in each of those gradient steps.
        update_proportion: the share of the rows to learn from. Less keeps novelty alive for longer.
    """

    _stored_keys = {"optim": "optim", "rng": "_rng"}
    _optional_keys = ("optim",)

    def __init__(
        self, lr: float, batch_size: int = 256, update_proportion: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not (lr >= 0 and batch_size >= 1 and 0 < update_proportion <= 1):
            raise UsageError(
                "a bonus needs an lr of 0 or more, a batch_size of 1 or more, and an "
                "update_proportion above 0 and up to 1"
            )
        self._lr, self._batch_size, self._proportion = lr, batch_size, update_proportion
        self._rng = new_generator()

    @cached_property
    def optim(self) -> torch.optim.Adam:
        return torch.optim.Adam([one for one in self.parameters() if one.requires_grad], self._lr)

    def learn(self, batch: Batch) -> dict[str, float]:
        rows: Any = {key: batch[key] for key in ("obs", "act", "obs_next")}
        rows = flattened(rows) if "starts" in batch else rows  # which only windows have
        chosen = self._rng.permutation(len(rows["act"]))
        chosen = chosen[: max(1, round(self._proportion * len(chosen)))]
        reports = []
        for index in np.array_split(chosen, max(1, len(chosen) // self._batch_size)):
            part = wrap(tree.take(rows, index))
            reports.append(descend(self.optim, self._losses(part), part))
        steps = [report() for report in reports]
        return {key: sum(step[key] for step in steps) / len(steps) for key in steps[0]}

    @abstractmethod
    def _losses(self, rows: Batch) -> dict[str, Tensor]:
        """The loss to descend, and then its parts."""

    def _seen_space(self, space: spaces.Space[Any]) -> spaces.Space[Any]:
        """Where `_seen` observations lie."""
        space = space.get("obs", space) if isinstance(space, spaces.Dict) else space
        if not self._newest:
            return space
        if not isinstance(space, spaces.Box) or not space.shape:
            raise UsageError(f"newest= needs observations that are a Box, not {space}")
        low, high = space.low[-self._newest :], space.high[-self._newest :]
        return spaces.Box(low, high, dtype=space.dtype.type)
