"""What the heads of networks share."""

from typing import Any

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


def last_output(lstm: nn.LSTM, x: Tensor, state: Any) -> tuple[Tensor, dict[str, Tensor]]:
    """Of steps [B, T, D], with a state of `hidden` and `cell`, each [B, layers, H]."""
    lstm.flatten_parameters()
    if state is not None:
        state = tuple(state[key].transpose(0, 1).contiguous() for key in ("hidden", "cell"))
    x, after = lstm(x, state)
    return x[:, -1], {
        key: one.transpose(0, 1).detach() for key, one in zip(("hidden", "cell"), after)
    }
