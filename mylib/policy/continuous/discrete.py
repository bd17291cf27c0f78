"""What the actor-critics with twin critics share when their actions are discrete."""

from typing import Any

from gymnasium import spaces
from torch import Tensor

from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.net.masks import features_and_mask, masked
from mylib.policy.continuous.base import TwinCriticPolicy
from mylib.policy.parts.choices import info_of
from mylib.policy.parts.critics import DiscreteCritics


@stock
class DiscreteTwinCriticPolicy(TwinCriticPolicy):
    """The actor gives logits [B, A], and each critic values [B, A]. Masks are obeyed."""

    def exploration_noise(self, act: Any, batch: Batch) -> Any:
        return act

    def _logits(self, batch: Batch, state: Any, input: str) -> tuple[Tensor, Any]:
        features, mask = features_and_mask(batch, input)
        logits, state = self.actor(features, state=state, info=info_of(batch))
        return masked(logits, mask), state

    def _critic_set(self) -> DiscreteCritics:
        return DiscreteCritics(super()._critic_set())

    def _acting_form(self) -> Any:
        return None

    def _require_actions(self, space: spaces.Space[Any]) -> None:
        self.get_action_map().require_discrete(space, type(self).__name__)
