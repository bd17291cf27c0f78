"""Heads for discrete actions, on top of a network that gives features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.overrides import stock
from mylib.net.common import MLP, Shape
from mylib.net.curiosity import IntrinsicCuriosityModule
from mylib.net.implicit import (
    CosineEmbeddingNetwork,
    FractionProposalNetwork,
    FullQuantileFunction,
    ImplicitQuantileNetwork,
)
from mylib.net.layers.heads import width_of
from mylib.net.layers.noisy import NoisyLinear, sample_noise
from mylib.net.reuse import call_once

__all__ = [
    "Actor",
    "CosineEmbeddingNetwork",
    "Critic",
    "FractionProposalNetwork",
    "FullQuantileFunction",
    "ImplicitQuantileNetwork",
    "IntrinsicCuriosityModule",
    "NoisyLinear",
    "sample_noise",
]


@stock
@recorded
class Actor(nn.Module):
    """Gives [B, A] probabilities, or logits without `softmax_output`, and the state.

    Args:
        preprocess_net_output_dim: for a `preprocess_net` that has no `output_dim`.
    """

    def __init__(
        self,
        preprocess_net: nn.Module,
        action_shape: Shape,
        hidden_sizes: Sequence[int] = (),
        softmax_output: bool = True,
        preprocess_net_output_dim: int | None = None,
        device: Any = "cpu",
    ) -> None:
        super().__init__()
        self.device, self.softmax_output = device, softmax_output
        self.preprocess, self.output_dim = preprocess_net, int(np.prod(action_shape))
        width = width_of(preprocess_net, preprocess_net_output_dim)
        self.last = MLP(width, self.output_dim, hidden_sizes, device=device)

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        features, state = call_once(self.preprocess, obs, state)
        logits = self.last(features)
        return logits.softmax(-1) if self.softmax_output else logits, state


@stock
@recorded
class Critic(nn.Module):
    """Gives [B, last_size] values, and no state.

    Args:
        last_size: 1 for a state's value, or the number of actions for each one's.
    """

    def __init__(
        self,
        preprocess_net: nn.Module,
        hidden_sizes: Sequence[int] = (),
        last_size: int = 1,
        preprocess_net_output_dim: int | None = None,
        device: Any = "cpu",
    ) -> None:
        super().__init__()
        self.device = device
        self.preprocess, self.output_dim = preprocess_net, last_size
        width = width_of(preprocess_net, preprocess_net_output_dim)
        self.last = MLP(width, last_size, hidden_sizes, device=device)

    def forward(self, obs: Any, **kwargs: Any) -> Tensor:
        features, _ = call_once(self.preprocess, obs, state=kwargs.get("state"))
        return self.last(features)
