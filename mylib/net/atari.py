"""Networks for stacks of frames. They take arrays or tensors, and cast them to float32."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from mylib.net.common import Shape
from mylib.net.compact import CompactDQN, CompactQRDQN
from mylib.net.patches import NatureConv

__all__ = ["DQN", "QRDQN", "CompactDQN", "CompactQRDQN", "layer_init", "scale_obs"]

_Module = TypeVar("_Module", bound=nn.Module)


class DQN(nn.Module):
    """The network of Mnih et al. 2015, from [B, c, h, w] to [B, A]. Pixels are not rescaled.

    Args:
        device: where inputs are put; move the weights with `.to`.
        features_only: stop after the convolutions, or after one more layer of `output_dim` units.
        layer_init: applied to each layer that has weights.
    """

    def __init__(
        self,
        c: int,
        h: int,
        w: int,
        action_shape: Shape,
        device: Any = "cpu",
        features_only: bool = False,
        output_dim: int | None = None,
        layer_init: Callable[[nn.Module], nn.Module] = lambda layer: layer,
    ) -> None:
        super().__init__()
        self.device = device
        self.net = nn.Sequential(
            layer_init(NatureConv(c, 32)),
            nn.ReLU(inplace=True),
            layer_init(nn.Conv2d(32, 64, kernel_size=4, stride=2)),
            nn.ReLU(inplace=True),
            layer_init(nn.Conv2d(64, 64, kernel_size=3)),
            nn.ReLU(inplace=True),
            nn.Flatten(),
        )
        with torch.no_grad():
            self.output_dim: int = self.net(torch.zeros(1, c, h, w)).shape[1]
        if width := output_dim if features_only else 512:
            hidden = layer_init(nn.Linear(self.output_dim, width))
            self.net, self.output_dim = (
                nn.Sequential(self.net, hidden, nn.ReLU(inplace=True)),
                width,
            )
        if not features_only:
            self.output_dim = int(np.prod(action_shape))
            self.net.append(layer_init(nn.Linear(512, self.output_dim)))

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        # Frames cross to the device as they are, and channels-last convolutions are faster.
        frames = torch.as_tensor(obs, device=self.device)
        if frames.dtype != torch.uint8 or not self._takes_bytes():
            frames = frames.to(torch.float32, memory_format=torch.channels_last)
        return self.net(frames), state

    def _takes_bytes(self) -> bool:
        """Whether the first layer is still ours: a subclass may have put another before it."""
        layer: nn.Module = self.net
        while type(layer) is nn.Sequential:
            layer = layer[0]
        return type(layer) is NatureConv


class QRDQN(DQN):
    """`DQN` with `num_quantiles` outputs for each action: [B, A, num_quantiles]."""

    def __init__(
        self,
        c: int,
        h: int,
        w: int,
        action_shape: Shape,
        num_quantiles: int = 200,
        device: Any = "cpu",
    ) -> None:
        action_num = int(np.prod(action_shape))
        super().__init__(c, h, w, action_num * num_quantiles, device)
        self.action_num, self.num_quantiles = action_num, num_quantiles

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        quantiles, state = super().forward(obs, state)
        return quantiles.view(-1, self.action_num, self.num_quantiles), state


def layer_init(layer: _Module, std: float = math.sqrt(2), bias_const: float = 0.0) -> _Module:
    """Give a layer orthogonal weights and a constant bias."""
    nn.init.orthogonal_(layer.get_parameter("weight"), std)
    nn.init.constant_(layer.get_parameter("bias"), bias_const)
    return layer


def scale_obs(cls: type[_Module], denom: float = 255.0) -> type[_Module]:
    """A subclass of a network that divides its input by `denom`."""

    class Scaled(cls):  # type: ignore[valid-type,misc]
        def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
            return super().forward(torch.as_tensor(obs) / denom, state, info)

    return Scaled
