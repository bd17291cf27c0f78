"""Heads for continuous actions, on top of a network that gives features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.overrides import stock
from mylib.net.common import MLP, Layer, Net, Shape
from mylib.net.layers.heads import last_output, width_of
from mylib.net.proposals import VAE, Perturbation
from mylib.net.reuse import call_once

__all__ = [
    "VAE",
    "Actor",
    "ActorProb",
    "Critic",
    "Perturbation",
    "RecurrentActorProb",
    "RecurrentCritic",
]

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
        return _gaussian(self, features), state


@stock
@recorded
class Critic(nn.Module):
    """Gives the values [B, last_size] of states, or of states joined to actions, and no state.

    Args:
        last_size: 1 for a value, or the number of quantiles.
    """

    def __init__(
        self,
        preprocess_net: nn.Module,
        hidden_sizes: Sequence[int] = (),
        device: Any = "cpu",
        preprocess_net_output_dim: int | None = None,
        linear_layer: Layer = nn.Linear,
        flatten_input: bool = True,
        *,
        last_size: int = 1,
    ) -> None:
        super().__init__()
        self.device, self.preprocess, self.output_dim = device, preprocess_net, last_size
        width = width_of(preprocess_net, preprocess_net_output_dim)
        options: dict[str, Any] = {"linear_layer": linear_layer, "flatten_input": flatten_input}
        self.last = MLP(width, last_size, hidden_sizes, device=device, **options)

    def forward(self, obs: Any, act: Any = None, info: Any = None) -> Tensor:
        net = self.preprocess
        if isinstance(net, Net) and net.state_encoder is not None:
            if act is None:
                return self.last(net(obs)[0])
            obs = net.state_encoder(obs)[0]
        inputs = [obs] if act is None else [obs, act]
        tensors = (torch.as_tensor(x, dtype=torch.float32, device=self.device) for x in inputs)
        return self.last(net(torch.cat([x.reshape(x.shape[0], -1) for x in tensors], 1))[0])


@stock
@recorded
class RecurrentActorProb(nn.Module):
    """`ActorProb` on an LSTM, for input [B, D] or [B, T, D]. Its state is that of `Recurrent`.

    Args:
        unbounded, conditioned_sigma: as for `ActorProb`.
    """

    def __init__(
        self,
        layer_num: int,
        state_shape: Shape,
        action_shape: Shape,
        hidden_layer_size: int = 128,
        max_action: float = 1.0,
        device: Any = "cpu",
        unbounded: bool = False,
        conditioned_sigma: bool = False,
    ) -> None:
        super().__init__()
        self.device, self.max_action = device, max_action
        self.squashes_mean, self.conditions_sigma = not unbounded, conditioned_sigma
        width, self.output_dim = hidden_layer_size, int(np.prod(action_shape))
        self.nn = nn.LSTM(int(np.prod(state_shape)), width, layer_num, batch_first=True)
        self.mu = nn.Linear(width, self.output_dim)
        if conditioned_sigma:
            self.sigma = nn.Linear(width, self.output_dim)
        else:
            self.sigma_param = nn.Parameter(torch.zeros(self.output_dim, 1))

    def forward(
        self, obs: Any, state: Any = None, info: Any = None
    ) -> tuple[tuple[Tensor, Tensor], Any]:
        features, state = last_output(self.nn, _steps(obs, self.device), state)
        return _gaussian(self, features), state


@stock
@recorded
class RecurrentCritic(nn.Module):
    """Gives the values [B, 1] of stacks [B, T, D], with an action if it has an `action_shape`."""

    def __init__(
        self,
        layer_num: int,
        state_shape: Shape,
        action_shape: Shape = (0,),
        device: Any = "cpu",
        hidden_layer_size: int = 128,
    ) -> None:
        super().__init__()
        self.device, self.state_shape, self.action_shape = device, state_shape, action_shape
        self.nn = nn.LSTM(int(np.prod(state_shape)), hidden_layer_size, layer_num, batch_first=True)
        self.fc2 = nn.Linear(hidden_layer_size + int(np.prod(action_shape)), 1)

    def forward(self, obs: Any, act: Any = None, info: Any = None) -> Tensor:
        features, _ = last_output(self.nn, _steps(obs, self.device), None)
        if act is not None:
            features = torch.cat([features, torch.as_tensor(act).to(features)], 1)
        return self.fc2(features)


def _gaussian(actor: ActorProb | RecurrentActorProb, features: Tensor) -> tuple[Tensor, Tensor]:
    mu = actor.mu(features)
    if actor.squashes_mean:
        mu = mu.tanh() * actor.max_action
    if actor.conditions_sigma:
        return mu, actor.sigma(features).clamp(*LOG_SIGMA_BOUNDS).exp()
    return mu, actor.sigma_param.view(1, -1).expand_as(mu).exp()


def _steps(obs: Any, device: Any) -> Tensor:
    x = torch.as_tensor(obs, dtype=torch.float32, device=device)
    return x[:, None] if x.ndim == 2 else x
