"""A soft actor with an ensemble of critics that is a single network."""

from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.overrides import stock
from mylib.policy.continuous.soft import SoftPolicy
from mylib.policy.parts.critics import Critic, Critics
from mylib.policy.parts.target import target_copy


@stock
class EnsemblePolicy(SoftPolicy):
    """`critics(obs, act)` gives [E, B, N], as a `Critic` of `EnsembleLinear` layers does."""

    _stored_keys = {"critics_optim": "critics_optim"}

    def _adopt_ensemble(self, critics: nn.Module, optim: Optimizer) -> None:
        self.critics, self.critics_old, self.critics_optim = critics, target_copy(critics), optim

    def _value_to_seek(self, obs: Any, act: Tensor) -> Tensor:
        return self.critics(obs, act).mean((0, 2))

    def _critic_set(self) -> Critics:
        return Critics([Critic("critics", self.critics, self.critics_old, self.critics_optim)])
