"""Heads for continuous actions, on top of a network that gives features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.overrides import stock
from mylib.net.common import MLP, Layer, Net, Shape
from mylib.net.layers.heads import width_of
from mylib.net.proposals import VAE, Perturbation
from mylib.net.reuse import call_once

__all__ = ["VAE", "Actor", "ActorProb", "Critic", "Perturbation"]

LOG_SIGMA_BOUNDS = (-20, 2)


@stock
@recorded
class Actor(nn.Module):
    """Gives actions [B, D] within ±`max_action`, and the state.

    Args:
        preprocess_net_output_dim: for a `preprocess_net` that has no `output_dim`.
    """

    def __init__(
        self,
        preprocess_net: nn.Module,
        action_shape: Shape,
        hidden_sizes: Sequence[int] = (),
        max_action: float = 1.0,
        device: Any = "cpu",
        preprocess_net_output_dim: int | None = None,
    ) -> None:
        super().__init__()
        self.device, self.max_action = device, max_action
        self.preprocess, self.output_dim = preprocess_net, int(np.prod(action_shape))
        width = width_of(preprocess_net, preprocess_net_output_dim)
        self.last = MLP(width, self.output_dim, hidden_sizes, device=device)

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        features, state = self.preprocess(obs, state)
        return self.last(features).tanh() * self.max_action, state


@stock
@recorded
class ActorProb(nn.Module):
    """Gives a Gaussian's `(mu, sigma)`, each [B, D], and the state.

    Args:
        unbounded: leave mu as it is, in place of squashing it within ±`max_action`.
        conditioned_sigma: sigma depends on the state, and is not one learned number for each axis.
    """

    def __init__(
        self,
        preprocess_net: nn.Module,
        action_shape: Shape,
        hidden_sizes: Sequence[int] = (),
        max_action: float = 1.0,
        device: Any = "cpu",
        unbounded: bool = False,
        conditioned_sigma: bool = False,
        preprocess_net_output_dim: int | None = None,
    ) -> None:
        super().__init__()
        self.device, self.max_action = device, max_action
        self._unbounded, self._c_sigma = unbounded, conditioned_sigma
        self.preprocess, self.output_dim = preprocess_net, int(np.prod(action_shape))
        width = width_of(preprocess_net, preprocess_net_output_dim)
        self.mu = MLP(width, self.output_dim, hidden_sizes, device=device)
        if conditioned_sigma:
            self.sigma = MLP(width, self.output_dim, hidden_sizes, device=device)
        else:
            self.sigma_param = nn.Parameter(torch.zeros(self.output_dim, 1))

    @property
    def squashes_mean(self) -> bool:
        return not self._unbounded

    @property
    def conditions_sigma(self) -> bool:
        return self._c_sigma

    def forward(
        self, obs: Any, state: Any = None, info: Any = None
    ) -> tuple[tuple[Tensor, Tensor], Any]:
        features, state = call_once(self.preprocess, obs, state)
        mu = self.mu(features)
        if not self._unbounded:
            mu = mu.tanh() * self.max_action
        if self._c_sigma:
            least, most = LOG_SIGMA_BOUNDS
            return (mu, self.sigma(features).clamp(least, most).exp()), state
        return (mu, self.sigma_param.view(1, -1).expand_as(mu).exp()), state


@stock
@recorded
class Critic(nn.Module):
    """Gives the values [B, 1] of states, or of states joined to actions, and no state."""

    def __init__(
        self,
        preprocess_net: nn.Module,
        hidden_sizes: Sequence[int] = (),
        device: Any = "cpu",
        preprocess_net_output_dim: int | None = None,
        linear_layer: Layer = nn.Linear,
        flatten_input: bool = True,
    ) -> None:
        super().__init__()
        self.device, self.preprocess, self.output_dim = device, preprocess_net, 1
        width = width_of(preprocess_net, preprocess_net_output_dim)
        options: dict[str, Any] = {"linear_layer": linear_layer, "flatten_input": flatten_input}
        self.last = MLP(width, 1, hidden_sizes, device=device, **options)

    def forward(self, obs: Any, act: Any = None, info: Any = None) -> Tensor:
        net = self.preprocess
        if isinstance(net, Net) and net.state_encoder is not None:
            if act is None:
                return self.last(net(obs)[0])
            obs = net.state_encoder(obs)[0]
        inputs = [obs] if act is None else [obs, act]
        tensors = (torch.as_tensor(x, dtype=torch.float32, device=self.device) for x in inputs)
        return self.last(net(torch.cat([x.reshape(x.shape[0], -1) for x in tensors], 1))[0])
