"""Gaussian policies and codes."""

import math

import torch
from torch import Tensor

_TINY = torch.finfo(torch.float32).eps


def squashed_gaussian(mu: Tensor, sigma: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Haarnoja et al. 2018: tanh(mu + sigma * noise) [B, D], and its log density [B, 1].

    `noise` is standard normal, or 0 for the median action.

    Args:
        mu, sigma: the mean and the standard deviation [B, D] before tanh.
    """
    act = torch.tanh(mu + sigma * noise)
    log_normal = -(noise.square() + math.log(2 * math.pi)) / 2 - sigma.log()
    return act, (log_normal - (1 - act.square() + _TINY).log()).sum(1, keepdim=True)


def gaussian_kl(mu: Tensor, log_variance: Tensor) -> Tensor:
    """Kingma and Welling 2014: the divergence [B] from the standard normal, given two [B, D].

    Args:
        mu, log_variance: of a Gaussian with independent axes.
    """
    return (mu.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
