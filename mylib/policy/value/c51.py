"""Categorical DQN (Bellemare et al. 2017), and Rainbow (Hessel et al. 2018)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.data.transitions import Transitions
from mylib.engine.plans import ActingForm, Returns, ValueForm
from mylib.losses import categorical_cross_entropy, project_onto_support
from mylib.optim import Loss
from mylib.policy.parts.choices import at_actions
from mylib.policy.value.dqn import DQNPolicy

_OVERSHOOT_UPDATES = 100  # over which it is averaged, so that one odd batch stops nothing
_LONGEST_HORIZON = 100


@stock
@recorded
class C51Policy(DQNPolicy):
    """DQN on the distribution of returns: `model` gives [B, A, num_atoms] probabilities.

    Other arguments are those of `DQNPolicy`. `clip_loss_grad` changes nothing, as the gradient of
    a cross-entropy is bounded already.

    Args:
        v_min, v_max: the first and last atom. Returns a little beyond them are clipped, and
            training stops with an error once it is clear that they lie far beyond.

    Examples:
        >>> net = Net(state_shape=4, action_shape=2, hidden_sizes=[64], num_atoms=51, softmax=True)
        >>> policy = C51Policy(net, torch.optim.Adam(net.parameters()), v_min=0, v_max=100)
        >>> policy(Batch(obs=torch.zeros(5, 4), info={})).logits.shape
        torch.Size([5, 2, 51])
    """

    support: Tensor
    _stored_keys = {"overshoot": "_overshoot"}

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
        super().__init__(
            model,
            optim,
            discount_factor,
            estimation_step=estimation_step,
            target_update_freq=target_update_freq,
            reward_normalization=reward_normalization,
            **kwargs,
        )
        if num_atoms < 2:
            raise UsageError(f"num_atoms must be at least 2, got {num_atoms}")
        if not -math.inf < v_min < v_max < math.inf:
            raise UsageError(f"v_min must be below v_max and both finite, got {v_min} and {v_max}")
        self._num_atoms, self._v_min, self._v_max = num_atoms, v_min, v_max
        self.register_buffer("support", torch.linspace(v_min, v_max, num_atoms))
        self._overshoot = 0.0

    def compute_q_value(self, logits: Tensor, mask: np.ndarray | None) -> Tensor:
        if logits.shape[2:] != (self._num_atoms,):
            raise UsageError(
                f"the model must give [batch, actions, {self._num_atoms}] probabilities, "
                f"but gave {list(logits.shape)}"
            )
        return super().compute_q_value(logits @ self.support.to(logits), mask)

    def loss_of(self, t: Transitions) -> Loss:
        logits = self(t.batch(), model="model").logits
        probs = at_actions(logits, t.act)
        t = t.plus({"returns": self._returns(t, logits)}) if self._advantage_learning else t
        losses, figures = categorical_cross_entropy(probs, self._target_dist(t.batch())), {}
        if "next_probs" in t.extras:  # which a `process_fn` of one's own may leave out
            means = (t.extras["next_probs"] * t.returns).sum(1)
            figures["overshoot"] = (means - means.clamp(self._v_min, self._v_max)).abs().mean()
        return Loss(t.mean(losses), priority=losses, figures=figures)

    def _split_next_value(self, next_value: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """A return moves the atoms, which keep their probabilities."""
        return self.support.to(next_value).expand_as(next_value), {"next_probs": next_value}

    def _target_dist(self, batch: Batch) -> Tensor:
        return project_onto_support(batch.next_probs, batch.returns, self.support.to(batch.returns))

    def _reported(self, figures: dict[str, float]) -> dict[str, float]:
        self._overshoot += (figures.pop("overshoot", 0.0) - self._overshoot) / _OVERSHOOT_UPDATES
        # What is clipped off one target is lost again at each step of the horizon.
        lost = self._overshoot / max(1 - self._gamma**self._n_step, 1 / _LONGEST_HORIZON)
        if lost > (self._v_max - self._v_min) / 2:
            raise UsageError(
                f"Returns lie far beyond C51's atoms, which run from {self._v_min:g} to "
                f"{self._v_max:g}, so it cannot tell good actions from better ones. Widen v_min "
                "and v_max (--v-min, --v-max) to cover the discounted returns, or use QR-DQN."
            )
        return figures

    def _learning_form(self) -> ValueForm:
        returns = Returns("atoms", self.support)
        return super()._learning_form()._replace(written_for=C51Policy, returns=returns)

    def _acting_form(self) -> ActingForm:
        returns = Returns("atoms", self.support)
        return super()._acting_form()._replace(written_for=C51Policy, returns=returns)


@stock
class RainbowPolicy(C51Policy):
    """C51, to be given a dueling network of noisy layers, n-step returns and a prioritised buffer.

    Every value policy can use those, so this class adds nothing.
    """
