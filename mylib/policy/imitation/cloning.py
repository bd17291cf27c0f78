"""Behaviour cloning."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.nn.functional import cross_entropy

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.data.transitions import Transitions
from mylib.net.masks import features_and_mask, masked
from mylib.optim import Loss, Objective
from mylib.policy.parts.choices import (
    as_indices,
    info_of,
)
from mylib.policy.replay import ReplayPolicy


@stock
@recorded
class ImitationPolicy(ReplayPolicy):
    """Predicts the data's actions: by cross-entropy if Discrete, by squared error if a Box.

    Args:
        model: gives logits [B, A] or actions, and a state.
        action_space: required.

    Examples:
        >>> obs, act, ends = torch.randn(9, 4).numpy(), [0, 1] * 4, [False] * 7 + [True]
        >>> buffer = ReplayBuffer.from_data(obs[:8], act, rew=[1] * 8, done=ends, obs_next=obs[1:])
        >>> net, moves = Net(state_shape=4, action_shape=2), gym.spaces.Discrete(2)
        >>> policy = ImitationPolicy(net, torch.optim.Adam(net.parameters()), action_space=moves)
        >>> sorted(policy.update(sample_size=4, buffer=buffer))
        ['loss']
    """

    _stored_keys = {"optim": "optim"}

    def __init__(self, model: nn.Module, optim: torch.optim.Optimizer, **kwargs: Any) -> None:
        super().__init__(gamma=0, n_step=None, **kwargs)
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

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        return np.full(len(act), 0.0 if self.action_type == "discrete" else np.inf)

    def loss_of(self, t: Transitions) -> Loss:
        result = self(t.batch())
        if self.action_type == "discrete":
            taken = as_indices(t.act, result.logits)
            losses = cross_entropy(result.logits, taken, reduction="none")
        else:
            taken = sent(t.act, result.act.device, result.act.dtype).view_as(result.act)
            losses = (result.act - taken).square().reshape(len(taken), -1).mean(1)
        return Loss(t.mean(losses), priority=losses)

    def list_objectives(self) -> list[Objective]:
        return [Objective("loss", self.loss_of, self.optim)]
