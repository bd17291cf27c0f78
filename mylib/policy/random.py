"""A policy that does not look and does not learn."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.overrides import stock
from mylib.core.rng import new_generator
from mylib.data import Batch
from mylib.policy.base import BasePolicy
from mylib.policy.choices import features_and_mask, require_discrete


@stock
class RandomPolicy(BasePolicy):
    """Takes a uniformly drawn action of a Discrete space, or of those that a mask allows."""

    def __init__(self, action_space: spaces.Discrete, **kwargs: Any) -> None:
        super().__init__(action_space=action_space, **kwargs)
        self._check_action_space(action_space)
        self._count, self._rng = int(action_space.n), new_generator()

    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        _, mask = features_and_mask(batch)
        preference = self._rng.random((len(batch.obs), self._count))
        return Batch(act=np.argmax(preference if mask is None else preference + (mask != 0), 1))

    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return {}

    def _check_action_space(self, space: spaces.Space[Any]) -> None:
        require_discrete(self, space)
