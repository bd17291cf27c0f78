"""The networks with which batch-constrained Q-learning proposes continuous actions."""

from typing import Any

import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.overrides import stock

_LOG_STD_BOUNDS = (-4, 15)
CODE_BOUND = 0.5


@stock
@recorded
class Perturbation(nn.Module):
    """Moves each action by at most `phi` × `max_action`, and keeps it within ±`max_action`.

    Args:
        preprocess_net: from a state joined to an action, gives a number for each of its axes.
    """

    def __init__(
        self, preprocess_net: nn.Module, max_action: float, device: Any = "cpu", phi: float = 0.05
    ) -> None:
        super().__init__()
        self.preprocess_net, self.max_action = preprocess_net, max_action
        self.device, self.phi = device, phi

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        output = self.preprocess_net(torch.cat([state, action], -1))
        change = (output[0] if isinstance(output, tuple) else output).tanh()
        return (action + self.phi * self.max_action * change).clamp(
            -self.max_action, self.max_action
        )


@stock
@recorded
class VAE(nn.Module):
    """A variational autoencoder of actions, given states.

    Args:
        encoder: from a state joined to an action, gives `hidden_dim` features.
        decoder: from a state joined to a code of `latent_dim` numbers, gives an action before tanh.
    """

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        hidden_dim: int,
        latent_dim: int,
        max_action: float,
        device: Any = "cpu",
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.mean, self.log_std = (
            nn.Linear(hidden_dim, latent_dim),
            nn.Linear(hidden_dim, latent_dim),
        )
        self.decoder = decoder
        self.max_action, self.latent_dim, self.device = max_action, latent_dim, device

    def forward(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The action as it is decoded again, and its code's mean and deviation."""
        mean, std = self.encode(state, action)
        return self.decode(state, mean + std * torch.randn_like(std)), mean, std

    def encode(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(torch.cat([state, action], -1))
        return self.mean(features), self.log_std(features).clamp(*_LOG_STD_BOUNDS).exp()

    def decode(self, state: Tensor, latent_z: Tensor | None = None) -> Tensor:
        """Without a code, one is drawn near the middle."""
        if latent_z is None:
            drawn = torch.randn(*state.shape[:-1], self.latent_dim, device=state.device)
            latent_z = drawn.clamp(-CODE_BOUND, CODE_BOUND)
        return self.max_action * self.decoder(torch.cat([state, latent_z], -1)).tanh()
