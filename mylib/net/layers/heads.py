"""What the heads of networks share."""

from torch import Tensor, nn

from mylib.core.errors import UsageError


def width_of(net: nn.Module, stated: int | None) -> int:
    """How many features the network under a head gives."""
    if (width := getattr(net, "output_dim", stated)) is None:
        raise UsageError(f"{type(net).__name__} has no output_dim: give preprocess_net_output_dim")
    return width


def dueling(value: Tensor, advantage: Tensor) -> Tensor:
    """Wang et al. 2016. value [B, 1, ...], advantage [B, A, ...] -> Q [B, A, ...]."""
    return advantage - advantage.mean(1, keepdim=True) + value
