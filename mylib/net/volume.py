"""A Q-network for volumes, and the msgpack files that hold its weights."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import runs_as_written, stock
from mylib.net.common import Shape
from mylib.net.layers.convolutions import CHANNELS, KERNELS, STRIDES, unpadded
from mylib.net.layers.voxels import convolve_filled
from mylib.net.pack_file import load_pack, save_pack

__all__ = ["VolumeDQN", "load_pack", "save_pack"]


@stock
@recorded
class VolumeDQN(nn.Module):
    """The network of Mnih et al. 2015 with 3-D convolutions, from [B, C, D, H, W] to [B, A].

    Args:
        channels, kernels, strides: of each convolution, in order.
        shape: (C, D, H, W). With the default kernels and strides, no side may be under 36.
        device: where inputs are put; move the weights with `.to`.
        white: inputs are divided by this.
        pooling: "moments" passes on, for each of the last convolution's channels, only the sum of
            its activity times position. What is learned of one place then holds for all. It suits
            a few objects of different shades, with inputs from 0 to 1.
    """

    def __init__(
        self,
        shape: Sequence[int],
        action_shape: Shape,
        device: Any = "cpu",
        channels: Sequence[int] = CHANNELS,
        kernels: Sequence[int] = KERNELS,
        strides: Sequence[int] = STRIDES,
        hidden_sizes: Sequence[int] = (512,),
        white: float = 1.0,
        pooling: Literal["none", "moments"] = "none",
    ) -> None:
        super().__init__()
        if len(shape) != 4:
            raise UsageError(f"A volume has the shape (C, D, H, W), but this is {tuple(shape)}.")
        if pooling not in ("none", "moments"):
            raise UsageError(f"pooling is none or moments, not {pooling!r}")
        self.device, self.white, self.output_dim = device, white, int(np.prod(action_shape))
        features = unpadded(shape, channels, kernels, strides)
        with torch.no_grad():
            sides = features(torch.zeros(1, *shape)).shape[2:]
        width = channels[-1] * (3 if pooling == "moments" else sides.numel())
        if pooling == "moments":
            _spread_thresholds(features[0])
            features.append(_Moments(sides))
        trunk = nn.Sequential(features.append(nn.Flatten()))
        for size in hidden_sizes:
            trunk.extend([nn.Linear(width, size), nn.ReLU(inplace=True)])
            width = size
        self.net = nn.Sequential(trunk, nn.Linear(width, self.output_dim))

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        volumes = sent(obs, self.device)
        if volumes.ndim != 5:
            raise UsageError(f"expected volumes [B, C, D, H, W], got {list(volumes.shape)}")
        first, *others = _in_order(self.net)
        if (x := convolve_filled(first, volumes, self.white)) is None:
            return self.net(volumes.float() / self.white), state
        for layer in others:
            x = layer(x)
        return x, state


def _in_order(net: nn.Module) -> list[nn.Module]:
    """The layers that calling `net` comes down to."""
    if not (isinstance(net, nn.Sequential) and runs_as_written(net, nn.Sequential)):
        return [net]
    return [layer for part in net for layer in _in_order(part)]


@torch.no_grad()
def _spread_thresholds(conv: Any) -> None:
    """Have each channel switch at a shade of its own, or their moments would all be alike."""
    conv.weight.uniform_(-1, 1)
    conv.bias.copy_(-torch.rand_like(conv.bias) * conv.weight.flatten(1).sum(1))


class _Moments(nn.Module):
    """Each channel's sum of activity times position, which runs from -1 to 1: [B, C, 3]."""

    positions: Tensor

    def __init__(self, sides: Sequence[int]) -> None:
        super().__init__()
        positions = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in sides))
        self.register_buffer("positions", positions, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(2) @ self.positions
