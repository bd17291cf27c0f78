"""Tianshou's way of adding curiosity (Pathak et al. 2017): a policy around another."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import first_override, stock
from mylib.data import Batch, ReplayBuffer, to_numpy
from mylib.engine import EngineName
from mylib.exploration import Bonus
from mylib.net.masks import features_and_mask
from mylib.optim import descend
from mylib.policy.base import BasePolicy
from mylib.policy.parts.action_map import ActionMap
from mylib.policy.parts.choices import (
    as_indices,
)
from mylib.policy.parts.rewards import with_bonus


@stock
@recorded
class ICMPolicy(BasePolicy):
    """`policy` acts, and learns from rewards plus `reward_scale` times `model`'s surprise.

    The surprise is found anew for each batch. `BasePolicy(bonus=ICM(...))` builds the model too.

    Args:
        model: an `IntrinsicCuriosityModule`, which `optim` trains with one step in each update.
        lr_scale: multiplies its loss.
        forward_loss_weight: the forward model's share of that loss; the inverse one has the rest.
    """

    _stored_keys = {"policy": "policy", "optim": "optim"}

    def __init__(
        self,
        policy: BasePolicy,
        model: nn.Module,
        optim: torch.optim.Optimizer,
        lr_scale: float,
        reward_scale: float,
        forward_loss_weight: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if policy.exploration_bonus is not None:
            raise UsageError("ICMPolicy cannot wrap a policy that has a bonus of its own")
        self.policy, self.model, self.optim = policy, model, optim
        self.lr_scale, self.reward_scale = lr_scale, reward_scale
        self.forward_loss_weight = forward_loss_weight
        self._means: dict[str, float] = {}

    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        return self.policy(batch, state, **kwargs)

    def exploration_noise(self, act: Any, batch: Batch) -> Any:
        return self.policy.exploration_noise(act, batch)

    def map_action(self, act: Any) -> Any:
        return self.policy.map_action(act)

    def map_action_inverse(self, act: Any) -> Any:
        return self.policy.map_action_inverse(act)

    def get_action_map(self) -> ActionMap:
        return self.policy.get_action_map()

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        return self.policy.log_prob_of(act, result, batch, explored)

    def acting_part(self) -> BasePolicy:
        acting = ("forward", "exploration_noise", "map_action", "map_action_inverse", "log_prob_of")
        return self if first_override(self, ICMPolicy, acting) else self.policy.acting_part()

    def take_likeliest_actions(self) -> None:
        self.policy.take_likeliest_actions()

    def use_engine(self, name: EngineName) -> None:
        self.policy.use_engine(name)

    def compile_updates(self, **options: Any) -> None:
        self.policy.compile_updates(**options)

    def set_eps(self, eps: float) -> None:
        self.policy.set_eps(eps)  # type: ignore[operator]

    def update(
        self, sample_size: int, buffer: ReplayBuffer | None, **kwargs: Any
    ) -> dict[str, Any]:
        if buffer is None:
            return {}
        with self.policy.one_update():  # which steps its scheduler
            return super().update(sample_size, buffer, **kwargs)

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        rewarded, self._means = with_bonus(
            _Surprise(self.model, self.reward_scale), batch, buffer, indices
        )
        return self.policy.process_fn(batch, rewarded, indices)

    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        result = self.policy.learn(batch, **kwargs)
        errors, logits = _predict(self.model, batch)
        forward, share = errors.mean(), self.forward_loss_weight
        inverse = nn.functional.cross_entropy(logits, as_indices(batch.act, logits))
        total = self.lr_scale * ((1 - share) * inverse + share * forward)
        losses = {"loss/icm": total, "loss/icm/forward": forward, "loss/icm/inverse": inverse}
        return result | descend(self.optim, losses, batch)() | self._means

    def post_process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> None:
        self.policy.post_process_fn(batch, buffer, indices)

    def check_action_space(self, space: spaces.Space[Any]) -> None:
        if not isinstance(space, spaces.Discrete):
            raise UsageError(f"ICMPolicy needs Discrete actions, not {space}: use bonus=ICM(...).")
        self.policy.check_action_space(space)


class _Surprise(Bonus):
    def __init__(self, model: nn.Module, scale: float) -> None:
        super().__init__(scale)
        self.model = model

    def forward(self, rows: Batch) -> np.ndarray:
        return to_numpy(_predict(self.model, rows)[0])

    @torch.no_grad()
    def on_draw(self, buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
        return self(buffer[indices])


def _predict(model: nn.Module, rows: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    return model(features_and_mask(rows)[0], rows.act, features_and_mask(rows, "obs_next")[0])
