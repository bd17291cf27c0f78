"""What the policies that choose among discrete actions share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.rng import new_generator
from mylib.data import Batch
from mylib.data.transitions import Transitions
from mylib.env.actions import require_legal_action
from mylib.net.masks import mask_of


class EpsilonGreedy:
    """With chance `eps`, a uniformly drawn legal action. `eps` may have an entry for each env."""

    def __init__(self) -> None:
        self.eps: Any = 0.0
        # Two streams, so that how often we test does not change how we train.
        self.train_rng, self.test_rng = new_generator(), new_generator()

    def choose(self, greedy: np.ndarray, count: int, batch: Batch, training: bool) -> np.ndarray:
        eps = self._eps_for(batch)
        if not (eps > 0 if isinstance(eps, float) else np.count_nonzero(eps > 0)):
            return greedy
        rng = self.train_rng if training else self.test_rng
        preference = rng.random((len(greedy), count))
        if (mask := mask_of(batch.obs)) is not None:
            preference += mask != 0
        return np.where(rng.random(len(greedy)) < eps, preference.argmax(1), greedy)

    def choose_parts(
        self, greedy: np.ndarray, count: int, batch: Batch, training: bool
    ) -> np.ndarray:
        """The same for actions [B, D] whose parts are all drawn together."""
        rng = self.train_rng if training else self.test_rng
        is_drawn = rng.random(len(greedy)) < self._eps_for(batch)
        return np.where(is_drawn[:, None], rng.integers(count, size=greedy.shape), greedy)

    def log_prob(
        self, act: np.ndarray, greedy: np.ndarray, count: float, batch: Batch
    ) -> np.ndarray:
        eps = np.clip(self._eps_for(batch), 0, 1)
        return np.log(eps / legal_count(batch, count) + (1 - eps) * (act == greedy))

    def _eps_for(self, batch: Batch) -> Any:
        if isinstance(self.eps, float) or not np.ndim(self.eps):
            return self.eps
        eps = np.asarray(self.eps)
        if "env_id" not in batch:
            return eps
        if batch.env_id.max() >= len(eps):
            raise UsageError(f"set_eps was given {len(eps)} values, but there are more envs")
        return eps[batch.env_id]


def legal_count(batch: Batch, count: float) -> np.ndarray:
    """How many of `count` actions each row allows."""
    mask = mask_of(batch.obs)
    return np.full(len(batch.obs), count) if mask is None else np.count_nonzero(mask, 1)


def require_next_action(t: Transitions) -> None:
    if (mask := mask_of(t.obs_next)) is not None:
        require_legal_action(mask[~t.next_extras["terminated"]])


def info_of(batch: Batch) -> Any:
    return batch.info if "info" in batch else Batch()


def as_indices(act: Any, like: Tensor) -> Tensor:
    """Stored actions as [B] indices on the device of `like`."""
    return sent(act, like.device, torch.long).reshape(like.shape[0])


def at_actions(logits: Tensor, act: Any) -> Tensor:
    """logits [B, A, ...], act [B] -> [B, ...]."""
    act = as_indices(act, logits).view(-1, *[1] * (logits.ndim - 1))
    return logits.gather(1, act.expand(-1, 1, *logits.shape[2:])).squeeze(1)
