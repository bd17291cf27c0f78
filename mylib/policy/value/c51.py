"""Categorical DQN (Bellemare et al. 2017), and Rainbow (Hessel et al. 2018)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.losses import categorical_cross_entropy, project_onto_support
from mylib.policy.choices import at_actions
from mylib.policy.value.dqn import DQNPolicy

_OVERSHOOT_UPDATES = 100  # over which it is averaged, so that one odd batch stops nothing
_LONGEST_HORIZON = 100


@stock
class C51Policy(DQNPolicy):
    """DQN on the distribution of returns: `model` gives [B, A, num_atoms] probabilities.

    Other arguments are those of `DQNPolicy`. `clip_loss_grad` changes nothing, as the gradient of
    a cross-entropy is bounded already.

    Args:
        v_min, v_max: the first and last atom. Returns a little beyond them are clipped, and
            training stops with an error once it is clear that they lie far beyond.
    """

    support: Tensor

    def __init__(
        self,
        model: nn.Module,
        optim: torch.optim.Optimizer,
        discount_factor: float = 0.99,
        num_atoms: int = 51,
        v_min: float = -10.0,
        v_max: float = 10.0,
        estimation_step: int = 1,
        target_update_freq: int = 0,
        reward_normalization: bool = False,
        **kwargs: Any,
    ) -> None:
        schedule = (estimation_step, target_update_freq, reward_normalization)
        super().__init__(model, optim, discount_factor, *schedule, **kwargs)
        if num_atoms < 2:
            raise UsageError(f"num_atoms must be at least 2, got {num_atoms}")
        if not -math.inf < v_min < v_max < math.inf:
            raise UsageError(f"v_min must be below v_max and both finite, got {v_min} and {v_max}")
        self._num_atoms, self._v_min, self._v_max = num_atoms, v_min, v_max
        self.register_buffer("support", torch.linspace(v_min, v_max, num_atoms))
        self._overshoot = 0.0

    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        losses = super().learn(batch, **kwargs)
        self._check_support(losses.pop("overshoot", 0.0))
        return losses

    def compute_q_value(self, logits: Tensor, mask: np.ndarray | None) -> Tensor:
        if logits.shape[2:] != (self._num_atoms,):
            raise UsageError(
                f"the model must give [batch, actions, {self._num_atoms}] probabilities, "
                f"but gave {list(logits.shape)}"
            )
        return super().compute_q_value(logits @ self.support.to(logits), mask)

    def _bootstrap(self, batch: Batch, next_value: Tensor) -> Tensor:
        """A return moves the atoms, which keep their probabilities."""
        batch.next_probs = next_value
        return self.support.to(next_value).expand_as(next_value)

    def _target_dist(self, batch: Batch) -> Tensor:
        return project_onto_support(batch.next_probs, batch.returns, self.support.to(batch.returns))

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        losses = super()._losses(batch)
        if "next_probs" in batch:  # which a `process_fn` of one's own may leave out
            means = (batch.next_probs * batch.returns).sum(1)
            losses["overshoot"] = (means - means.clamp(self._v_min, self._v_max)).abs().mean()
        return losses

    def _check_support(self, overshoot: float) -> None:
        """What is clipped off one target is lost again at each step of the horizon."""
        self._overshoot += (overshoot - self._overshoot) / _OVERSHOOT_UPDATES
        lost = self._overshoot / max(1 - self._gamma**self._n_step, 1 / _LONGEST_HORIZON)
        if lost > (self._v_max - self._v_min) / 2:
            raise UsageError(
                f"Returns lie far beyond C51's atoms, which run from {self._v_min:g} to "
                f"{self._v_max:g}, so it cannot tell good actions from better ones. Widen v_min "
                "and v_max (--v-min, --v-max) to cover the discounted returns, or use QR-DQN."
            )

    def _td_loss(self, output: Batch, batch: Batch) -> tuple[Tensor, Tensor]:
        probs = at_actions(output.logits, batch.act)
        loss = categorical_cross_entropy(probs, self._target_dist(batch))
        return loss, loss


@stock
class RainbowPolicy(C51Policy):
    """C51, to be given a dueling network of noisy layers, n-step returns and a prioritised buffer.

    Every value policy can use those, so this class adds nothing.
    """
