"""Linear layers whose weights are noisy (Fortunato et al. 2018), with factorised noise."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded


@recorded
class NoisyLinear(nn.Module):
    """In training mode its weights are mu + sigma * noise, and in eval mode mu alone.

    The noise stays the same until `sample` is called.

    Args:
        in_features, out_features: as for `nn.Linear`.
    """

    eps_p: Tensor
    eps_q: Tensor

    def __init__(self, in_features: int, out_features: int, noisy_std: float = 0.5) -> None:
        super().__init__()
        self.in_features, self.out_features, self.sigma = in_features, out_features, noisy_std
        self.mu_W = nn.Parameter(torch.empty(out_features, in_features))
        self.sigma_W = nn.Parameter(torch.empty_like(self.mu_W))
        self.mu_bias = nn.Parameter(torch.empty(out_features))
        self.sigma_bias = nn.Parameter(torch.empty_like(self.mu_bias))
        self.register_buffer("eps_p", torch.empty(in_features))
        self.register_buffer("eps_q", torch.empty(out_features))
        self.reset()
        self.sample()

    @torch.no_grad()
    def reset(self) -> None:
        """Draw the weights anew."""
        bound = 1 / math.sqrt(self.in_features)
        for mu, sigma in ((self.mu_W, self.sigma_W), (self.mu_bias, self.sigma_bias)):
            mu.uniform_(-bound, bound)
            sigma.fill_(self.sigma * bound)

    def f(self, x: Tensor) -> Tensor:
        """Noise as long as `x`, from torch's generator."""
        return _signed_root(torch.randn(len(x)))

    def sample(self, rng: np.random.Generator | None = None) -> None:
        """Draw new noise, by default from torch's generator."""
        for noise in (self.eps_p, self.eps_q):
            drawn = self.f(noise) if rng is None else _signed_root(_normal(rng, len(noise)))
            noise.copy_(drawn, non_blocking=True)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return nn.functional.linear(x, self.mu_W, self.mu_bias)
        weight = self.mu_W.addcmul(self.sigma_W, self.eps_q.outer(self.eps_p))
        return nn.functional.linear(x, weight, self.mu_bias + self.sigma_bias * self.eps_q)


def noisy_layers(*models: nn.Module | None) -> list[NoisyLinear]:
    layers = (layer for model in models if model is not None for layer in model.modules())
    return [layer for layer in layers if isinstance(layer, NoisyLinear)]


def sample_noise(model: nn.Module) -> bool:
    """Draw new noise for every noisy layer in `model`. Returns whether there is one."""
    layers = noisy_layers(model)
    for layer in layers:
        layer.sample()
    return bool(layers)


def _normal(rng: np.random.Generator, count: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(count, np.float32))


def _signed_root(z: Tensor) -> Tensor:
    return z.abs().sqrt_().copysign_(z)
