"""Branching dueling Q-learning (Tavakoli et al. 2018)."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch, to_numpy
from mylib.data.batch import wrap
from mylib.data.transitions import Transitions
from mylib.net.masks import features_and_mask
from mylib.optim import Loss
from mylib.policy.parts.action_map import ActionMap, Levels
from mylib.policy.parts.choices import info_of
from mylib.policy.value.dqn import DQNPolicy


@stock
@recorded
class BranchingDQNPolicy(DQNPolicy):
    """DQN for an action of several parts, with a branch of values for each part.

    Every branch learns one target, which is the mean of their next values. With a Box as
    `action_space`, a branch's choices are evenly spaced over its axis. Other arguments are those
    of `DQNPolicy`.

    Args:
        model: a `BranchingNet`, which gives [B, num_branches, action_per_branch].
    """

    def __init__(self, model: Any, optim: Optimizer, *args: Any, **kwargs: Any) -> None:
        super().__init__(model, optim, *args, **kwargs)
        if self._advantage_learning or self._clip_loss_grad:
            raise UsageError("BranchingDQNPolicy has neither advantage learning nor a Huber loss")
        self.num_branches, self.max_action_num = self._sizes()

    def forward(
        self,
        batch: Batch,
        state: Any = None,
        model: str | None = None,
        input: str = "obs",
        **_: Any,
    ) -> Batch:
        """The model's output as `logits`, each branch's greedy `act`, and the new `state`."""
        features, mask = features_and_mask(batch, input)
        if mask is not None:
            raise UsageError("BranchingDQNPolicy cannot obey an action mask: use PPOPolicy")
        output = self._run(model, features, state, info_of(batch))
        return wrap({**output, "act": self._fetched(output["logits"].argmax(2), input)})

    def get_action_map(self) -> ActionMap:
        if isinstance(self.action_space, spaces.Box):
            return Levels.over(self.action_space, self._sizes()[1])
        return super().get_action_map()

    def exploration_noise(self, act: Any, batch: Batch) -> Any:
        """With chance `eps`, every branch takes a uniformly drawn action."""
        if not isinstance(act, np.ndarray) or not np.count_nonzero(self._greedy.eps):
            return act
        return self._greedy.choose_parts(act, self.max_action_num, batch, self.training)

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        if not explored:
            return np.zeros(len(act))
        is_greedy = (act == to_numpy(result.act)).all(1)
        count = float(self.max_action_num) ** self.num_branches
        return self._greedy.log_prob(is_greedy, np.ones(len(act), bool), count, batch)

    def next_value_of(self, t: Transitions) -> Tensor:
        rows = t.following()
        valued = self(rows, model="model_old" if self._target else "model", input="obs_next")
        chooser = self(rows, model="model", input="obs_next") if self._is_double else valued
        return _at_choices(valued.logits, chooser.act).mean(1)

    def loss_of(self, t: Transitions) -> Loss:
        errors = t.returns - _at_choices(self(t.batch(), model="model").logits, t.act)
        return Loss(t.mean(errors.square().mean(1)), priority=errors.abs().sum(1))

    def _sizes(self) -> tuple[int, int]:
        model: Any = self.model
        return model.num_branches, model.action_per_branch

    def _learning_form(self) -> Any:
        return None

    def _require_actions(self, space: spaces.Space[Any]) -> None:
        branches, count = self._sizes()
        is_choices = isinstance(space, spaces.MultiDiscrete) and (space.nvec == count).all()
        is_range = isinstance(self.action_space, spaces.Box) and self.action_space.is_bounded()
        if not (is_choices or is_range) or (space.shape or ()) != (branches,):
            raise UsageError(
                f"BranchingDQNPolicy needs {branches} part(s) of {count} choices each, or a "
                f"bounded Box of that shape as action_space=, but the actions are from {space}."
            )


def _at_choices(values: Tensor, act: Any) -> Tensor:
    """values [B, D, A], act [B, D] -> [B, D]."""
    return values.gather(2, sent(act, values.device, torch.long).view(len(values), -1, 1)).squeeze(
        2
    )
