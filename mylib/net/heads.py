"""Ways of combining a network's last layers."""

from torch import Tensor


def dueling(value: Tensor, advantage: Tensor) -> Tensor:
    """Wang et al. 2016. value [B, 1, ...], advantage [B, A, ...] -> Q [B, A, ...]."""
    return advantage - advantage.mean(1, keepdim=True) + value
