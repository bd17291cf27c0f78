"""Networks for stacks of frames. They take arrays or tensors, and cast them to float32."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import runs_as_written, stock
from mylib.net.common import Shape
from mylib.net.compact import CompactC51, CompactDQN, CompactFeatures, CompactQRDQN
from mylib.net.layers.frame_convolutions import NatureConv
from mylib.net.layers.heads import dueling
from mylib.net.layers.noisy import NoisyLinear

__all__ = [
    "C51",
    "DQN",
    "QRDQN",
    "CompactC51",
    "CompactDQN",
    "CompactFeatures",
    "CompactQRDQN",
    "Rainbow",
    "layer_init",
    "scale_obs",
]

_Module = TypeVar("_Module", bound=nn.Module)


@stock
@recorded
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
        if output_dim is not None and not features_only:
            raise UsageError("output_dim is the width of the features: give features_only=True")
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
        frames = sent(obs, self.device)
        if frames.dtype != torch.uint8 or not self._takes_bytes():
            frames = frames.to(torch.float32, memory_format=torch.channels_last)
        return self.net(frames), state

    def _takes_bytes(self) -> bool:
        """Whether the first layer is still ours: a subclass may have put another before it."""
        layer: nn.Module = self.net
        while isinstance(layer, nn.Sequential) and runs_as_written(layer, nn.Sequential):
            layer = layer[0]
        return runs_as_written(layer, NatureConv)


@stock
@recorded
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


@stock
@recorded
class C51(QRDQN):
    """`DQN` with probabilities over `num_atoms` returns for each action: [B, A, num_atoms]."""

    def __init__(
        self, c: int, h: int, w: int, action_shape: Shape, num_atoms: int = 51, device: Any = "cpu"
    ) -> None:
        super().__init__(c, h, w, action_shape, num_atoms, device)
        self.num_atoms = num_atoms

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        logits, state = super().forward(obs, state)
        return logits.softmax(2), state


@stock
@recorded
class Rainbow(DQN):
    """`C51` with a dueling head of noisy layers. With one atom it gives values [B, A], as `DQN`.

    Args:
        is_dueling, is_noisy: set either to false to leave that part out.
    """

    def __init__(
        self,
        c: int,
        h: int,
        w: int,
        action_shape: Shape,
        num_atoms: int = 51,
        noisy_std: float = 0.5,
        device: Any = "cpu",
        is_dueling: bool = True,
        is_noisy: bool = True,
    ) -> None:
        super().__init__(c, h, w, action_shape, device, features_only=True)
        self.action_num, self.num_atoms = int(np.prod(action_shape)), num_atoms
        self.is_dueling = is_dueling
        linear: Any = partial(NoisyLinear, noisy_std=noisy_std) if is_noisy else nn.Linear

        def head(width: int) -> nn.Sequential:
            hidden = linear(self.output_dim, 512)
            return nn.Sequential(hidden, nn.ReLU(inplace=True), linear(512, width))

        self.Q = head(self.action_num * num_atoms)
        if is_dueling:
            self.V = head(num_atoms)
        self.output_dim = self.action_num * num_atoms

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        features, state = super().forward(obs, state)
        out = self.Q(features).view(-1, self.action_num, self.num_atoms)
        if self.is_dueling:
            out = dueling(self.V(features)[:, None], out)
        return out.softmax(2) if self.num_atoms > 1 else out.squeeze(2), state


def layer_init(layer: _Module, std: float = math.sqrt(2), bias_const: float = 0.0) -> _Module:
    """Give a layer orthogonal weights and a constant bias.

    Args:
        layer: a linear or convolutional layer, which is returned.
        std: the gain of the weights.
        bias_const: the value of every bias.
    """
    nn.init.orthogonal_(layer.get_parameter("weight"), std)
    nn.init.constant_(layer.get_parameter("bias"), bias_const)
    return layer


def scale_obs(cls: type[_Module], denom: float = 255.0) -> type[_Module]:
    """A subclass of a network that divides its input by `denom`.

    Args:
        cls: the network's class.
    """

    class Scaled(cls):  # type: ignore[valid-type,misc]
        def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
            return super().forward(torch.as_tensor(obs) / denom, state, info)

    return Scaled
