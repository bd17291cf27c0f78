"""A policy that does not look and does not learn."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.rng import new_generator
from mylib.data import Batch
from mylib.net.masks import features_and_mask
from mylib.policy.base import BasePolicy
from mylib.policy.parts.choices import (
    legal_count,
)


@stock
@recorded
class RandomPolicy(BasePolicy):
    """Takes a uniformly drawn action of a Discrete space, or of those that a mask allows."""

    _stored_keys = {"rng": "_rng"}

    def __init__(self, action_space: spaces.Discrete | None = None, **kwargs: Any) -> None:
        super().__init__(action_space=action_space, **kwargs)
        if self.action_space is not None:
            self.check_action_space(self.action_space)
        self._count, self._rng = int(getattr(self.action_space, "n", 0)), new_generator()

    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        _, mask = features_and_mask(batch)
        if mask is None and not self._count:
            raise UsageError("RandomPolicy needs action_space=, or observations that have a mask")
        preference = self._rng.random((len(batch.obs), self._count) if mask is None else mask.shape)
        return Batch(act=np.argmax(preference if mask is None else preference + (mask != 0), 1))

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        return -np.log(legal_count(batch, self._count))

    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return {}

    def _require_actions(self, space: spaces.Space[Any]) -> None:
        self.get_action_map().require_discrete(space, type(self).__name__)
