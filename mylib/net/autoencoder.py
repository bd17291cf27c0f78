"""A variational autoencoder's two networks, chosen by the observations' space."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.net.encoders import make_encoder
from mylib.net.layers import convolutions

_HIDDEN = 256
_MOST_LOG_VARIANCE = 10


class Autoencoder(nn.Module):
    """Works on `inputs`, which run from 0 to 1. Images get convolutions and their mirror image."""

    low: Tensor
    span: Tensor

    def __init__(self, space: spaces.Space[Any], latent_size: int) -> None:
        super().__init__()
        self.one_hot, self.takes_images = None, False
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            self.one_hot = make_encoder(space)
            shape: tuple[int, ...] = (self.one_hot.output_dim,)
        elif isinstance(space, spaces.Box) and space.is_bounded() and len(space.shape) <= 3:
            low, high = (torch.tensor(bound).float() for bound in (space.low, space.high))
            self.register_buffer("low", low, persistent=False)
            self.register_buffer("span", (high - low).clamp(min=1e-8), persistent=False)
            self.takes_images = len(space.shape) + (space.dtype == np.uint8) > 2
            shape = self.inputs(low[None]).shape[1:]
        else:
            raise UsageError(
                f"A VAE needs images, or vectors that are bounded or discrete, not {space}."
            )
        layers = _for_images if self.takes_images else _for_vectors
        self.encoder, self.decoder = layers(shape, latent_size)

    def inputs(self, obs: Any) -> Tensor:
        """Observations as [B, D] or [B, C, H, W]."""
        if self.one_hot is not None:
            return self.one_hot.encode(obs)
        scaled = (sent(obs, self.low.device, torch.float32) - self.low) / self.span
        if not self.takes_images:
            return scaled.reshape(len(scaled), -1)
        return convolutions.channels_first(scaled).contiguous(memory_format=torch.channels_last)

    def encode(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the log variance of each code."""
        mu, log_variance = self.encoder(inputs).chunk(2, 1)
        return mu, log_variance.clamp(max=_MOST_LOG_VARIANCE)

    def decode(self, codes: Tensor) -> Tensor:
        return self.decoder(codes).sigmoid()


def _for_vectors(shape: tuple[int, ...], latent_size: int) -> tuple[nn.Module, nn.Module]:
    def mlp(before: int, after: int) -> nn.Module:
        return nn.Sequential(nn.Linear(before, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, after))

    return mlp(shape[0], 2 * latent_size), mlp(latent_size, shape[0])


@torch.no_grad()
def _for_images(shape: tuple[int, ...], latent_size: int) -> tuple[nn.Module, nn.Module]:
    encoder, mirrored, blank = convolutions.fitted(shape), nn.Sequential(), torch.zeros(1, *shape)
    for conv in encoder:
        if isinstance(conv, nn.Conv2d):
            before, blank = blank, conv(blank)
            sizes: Any = (conv.kernel_size, conv.stride, conv.padding)
            # A stride may have left the last rows and columns out.
            left_out: Any = [(n + 2 * p - k) % s for n, k, s, p in zip(before.shape[2:], *sizes)]
            back = nn.ConvTranspose2d(conv.out_channels, conv.in_channels, *sizes, left_out)  # type: ignore[call-arg]
            mirrored = nn.Sequential(nn.ReLU(), back) + mirrored
    encoder.extend([nn.Flatten(), nn.Linear(blank.numel(), 2 * latent_size)])
    spread = nn.Sequential(nn.Linear(latent_size, blank.numel()), nn.Unflatten(1, blank.shape[1:]))
    return encoder, spread + mirrored
