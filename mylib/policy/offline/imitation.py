"""Behaviour cloning."""

from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.net.optimize import weighted_mean
from mylib.policy.base import BasePolicy
from mylib.policy.choices import as_indices, features_and_mask, info_of, masked


@stock
class ImitationPolicy(BasePolicy):
    """Predicts the data's actions: by cross-entropy if Discrete, by squared error if a Box.

    Args:
        model: gives logits [B, A] or actions, and a state.
        action_space: required.
    """

    _can_compile = True

    def __init__(self, model: nn.Module, optim: torch.optim.Optimizer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(self.action_space, spaces.Discrete | spaces.Box):
            raise UsageError(
                f"ImitationPolicy needs a Discrete or Box action_space=, got {self.action_space}"
            )
        if self._bonus is not None:
            raise UsageError("ImitationPolicy looks at no reward, so a bonus would change nothing")
        self.model, self.optim = model, optim

    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        """The model's output as `logits`, the `act` that it stands for, and the new `state`."""
        is_discrete = self.action_type == "discrete"
        features, mask = features_and_mask(batch) if is_discrete else (batch.obs, None)
        logits, state = self.model(features, state=state, info=info_of(batch))
        logits = masked(logits, mask)
        shape = getattr(self.action_space, "shape", ())
        act = logits.argmax(1) if is_discrete else logits.reshape(logits.shape[0], *shape)
        return Batch(logits=logits, act=act, state=state)

    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return self._descend(self.optim, batch)

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        result = self(batch)
        if self.action_type == "discrete":
            taken = as_indices(batch.act, result.logits)
            losses = cross_entropy(result.logits, taken, reduction="none")
        else:
            recorded = sent(batch.act, result.act.device, result.act.dtype).view_as(result.act)
            losses = (result.act - recorded).square().reshape(len(recorded), -1).mean(1)
        loss = weighted_mean(losses, batch)
        batch.weight = losses.detach()
        return {"loss": loss}
