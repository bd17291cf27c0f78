"""Small networks for Atari frames, built to learn quickly on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import runs_as_written, stock
from mylib.net.common import Layer, Shape
from mylib.net.layers import heads
from mylib.net.layers.foreground import PATCH, is_usual
from mylib.net.layers.frame_convolutions import Patches

_GREY_LEVELS_PER_UNIT = 64


@stock
@recorded
class CompactFeatures(nn.Module):
    """From [B, c, h, w] frames to [B, hidden_size], for an eighth of `DQN`'s arithmetic.

    It subtracts a background from each frame, so that what moves stands out. Then come
    convolutions of 16, 32 and 32 channels, and a hidden layer with LayerNorm.
    Call `set_background` before training; it and the gains are saved with the weights.

    Args:
        device: where inputs are put; move the weights with `.to`.
        white: the value of a white pixel in the input.
        gains: on what the frames share, and on what changes between them. (0.2, 2) keeps the
            network from learning games by heart from their scores and scenery.
        linear_layer: such as `NoisyLinear`.
    """

    def __init__(
        self,
        c: int,
        h: int,
        w: int,
        device: Any = "cpu",
        hidden_size: int = 256,
        white: float = 255.0,
        *,
        gains: tuple[float, float] = (1, 1),
        linear_layer: Layer = nn.Linear,
    ) -> None:
        super().__init__()
        if h % PATCH or w % PATCH or min(h, w) < 3 * PATCH:
            raise UsageError(f"frame sides must be multiples of 4 from 12 up, got {h} × {w}")
        self.device, self.output_dim = device, hidden_size
        self.patches = Patches(c, h, w, 16, 255 / white / _GREY_LEVELS_PER_UNIT, gains)
        self.convolutions = nn.Sequential(
            nn.Conv2d(16, 32, kernel_size=3, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, kernel_size=3, stride=2, padding=1),  # or an edge goes unseen
            nn.ReLU(inplace=True),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        with torch.no_grad():
            features = self.convolutions(self.patches(torch.zeros(1, c, h, w))).numel()
        self.head = nn.Sequential(
            linear_layer(features, hidden_size), nn.LayerNorm(hidden_size), nn.ReLU(inplace=True)
        )

    def set_background(self, obs: Any) -> None:
        """Take each pixel's median over some observations [B, c, h, w] as the background."""
        frames = torch.as_tensor(obs, dtype=torch.float32).flatten(0, 1)
        self.patches.background.copy_(frames.median(0).values)

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        features = self._features(sent(obs, self.device))
        return self.head(features.permute(0, 2, 3, 1).flatten(1)), state  # as they lie in memory

    def _features(self, frames: Tensor) -> Tensor:
        """Visits only what differs from the background, unless a layer is replaced or hooked."""
        if not self._is_as_built() or (found := self.patches.foreground(frames)) is None:
            return self.convolutions(self.patches(frames))
        for conv in list(self.convolutions)[::2]:
            found = found.convolved(conv)
        return found.dense()

    def _is_as_built(self) -> bool:
        stack = self.convolutions
        if not (runs_as_written(self.patches, Patches) and runs_as_written(stack, nn.Sequential)):
            return False
        layers = list(stack)
        pairs = zip(layers[::2], layers[1::2])
        return len(layers) % 2 == 0 and all(
            is_usual(conv) and runs_as_written(relu, nn.ReLU) for conv, relu in pairs
        )


@stock
@recorded
class CompactQRDQN(CompactFeatures):
    """`CompactFeatures`, then a layer that gives [B, A, num_quantiles].

    Args:
        dueling: add a state's value to each action's advantage.
    """

    def __init__(
        self,
        c: int,
        h: int,
        w: int,
        action_shape: Shape,
        num_quantiles: int = 32,
        device: Any = "cpu",
        hidden_size: int = 256,
        white: float = 255.0,
        *,
        dueling: bool = True,
        gains: tuple[float, float] = (1, 1),
        linear_layer: Layer = nn.Linear,
    ) -> None:
        super().__init__(
            c, h, w, device, hidden_size, white, gains=gains, linear_layer=linear_layer
        )
        self.action_num, self.num_quantiles = int(np.prod(action_shape)), num_quantiles
        self.dueling, self.output_dim = dueling, self.action_num * num_quantiles
        self.head.append(linear_layer(hidden_size, (dueling + self.action_num) * num_quantiles))

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        out, state = super().forward(obs, state)
        out = out.view(-1, self.dueling + self.action_num, self.num_quantiles)
        return heads.dueling(out[:, :1], out[:, 1:]) if self.dueling else out, state


@stock
@recorded
class CompactDQN(CompactQRDQN):
    """`CompactQRDQN` with one output for each action: [B, A]."""

    def __init__(
        self, c: int, h: int, w: int, action_shape: Shape, device: Any = "cpu", **kwargs: Any
    ) -> None:
        super().__init__(c, h, w, action_shape, 1, device, **kwargs)

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        values, state = super().forward(obs, state)
        return values.squeeze(2), state


@stock
@recorded
class CompactC51(CompactQRDQN):
    """`CompactQRDQN` with probabilities for outputs: [B, A, num_atoms]."""

    def __init__(
        self,
        c: int,
        h: int,
        w: int,
        action_shape: Shape,
        num_atoms: int = 51,
        device: Any = "cpu",
        **kwargs: Any,
    ) -> None:
        super().__init__(c, h, w, action_shape, num_atoms, device, **kwargs)

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        logits, state = super().forward(obs, state)
        return logits.softmax(2), state
