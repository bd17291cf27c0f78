"""A small network for Atari frames, built to learn quickly on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from mylib.core.errors import UsageError
from mylib.net.common import Shape
from mylib.net.heads import dueling

_PATCH = 4
_GREY_LEVELS_PER_UNIT = 64


class CompactQRDQN(nn.Module):
    """From [B, c, h, w] frames to [B, A, num_quantiles], for an eighth of `QRDQN`'s arithmetic.

    It subtracts a background from each frame, so that what moves stands out. Then come
    convolutions of 16, 32 and 32 channels, a hidden layer with LayerNorm, and a dueling head.
    Call `set_background` before training; the background is saved with the weights.

    Args:
        device: where inputs are put; move the weights with `.to`.
        white: the value of a white pixel in the input.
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
    ) -> None:
        super().__init__()
        if h % _PATCH or w % _PATCH or min(h, w) < 3 * _PATCH:
            raise UsageError(f"frame sides must be multiples of 4 from 12 up, got {h} × {w}")
        self.device = device
        self.action_num, self.num_quantiles = int(np.prod(action_shape)), num_quantiles
        self.patches = _Patches(c, h, w, 16, 255 / white / _GREY_LEVELS_PER_UNIT)
        self.convolutions = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 32, kernel_size=3, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, kernel_size=3, stride=2, padding=1),  # or an edge goes unseen
            nn.ReLU(inplace=True),
        )
        with torch.no_grad():
            features = self.convolutions(self.patches(torch.zeros(1, c, h, w))).numel()
        self.head = nn.Sequential(
            nn.Linear(features, hidden_size),
            nn.LayerNorm(hidden_size),
            nn.ReLU(inplace=True),
            nn.Linear(hidden_size, (1 + self.action_num) * num_quantiles),
        )

    def set_background(self, obs: Any) -> None:
        """Take each pixel's median over some observations [B, c, h, w] as the background."""
        frames = torch.as_tensor(obs, dtype=torch.float32).flatten(0, 1)
        self.patches.background.copy_(frames.median(0).values)

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        features = self.convolutions(self.patches(torch.as_tensor(obs, device=self.device)))
        features = features.permute(0, 2, 3, 1).flatten(1)  # the order they have in memory
        out = self.head(features).view(-1, 1 + self.action_num, self.num_quantiles)
        return dueling(out[:, :1], out[:, 1:]), state


class CompactDQN(CompactQRDQN):
    """`CompactQRDQN` with one output for each action: [B, A]."""

    def __init__(
        self, c: int, h: int, w: int, action_shape: Shape, device: Any = "cpu", **kwargs: Any
    ) -> None:
        super().__init__(c, h, w, action_shape, 1, device, **kwargs)

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        values, state = super().forward(obs, state)
        return values.squeeze(2), state


class _Patches(nn.Module):
    """A 4 × 4 convolution of stride 4 over `(frames - background) * scale`."""

    background: Tensor

    def __init__(self, c: int, h: int, w: int, channels: int, scale: float) -> None:
        super().__init__()
        self.conv = nn.Conv2d(c, channels, _PATCH, stride=_PATCH)
        self.register_buffer("background", torch.zeros(h, w))
        self._scale = scale

    def forward(self, frames: Tensor) -> Tensor:
        background = _as_patches(self.background.expand(1, *frames.shape[1:]))
        weight = self.conv.weight.flatten(1) * self._scale  # far fewer numbers than the frames
        return conv2d(_as_patches(frames).sub_(background), weight[..., None, None], self.conv.bias)


def _as_patches(frames: Tensor) -> Tensor:
    """`pixel_unshuffle` into new channels-last floats, where the convolution is 1 × 1 and fast."""
    if frames.dtype != torch.uint8:
        patches = nn.functional.pixel_unshuffle(frames.float(), _PATCH)
        return patches.contiguous(memory_format=torch.channels_last)
    count, c, h, w = frames.shape
    rows, columns = h // _PATCH, w // _PATCH
    # The four pixels in a row of a patch move as one int32, in two copies that torch does quickly.
    words = frames.contiguous().view(torch.int32).view(count, c, rows, _PATCH, columns)
    strips = words.transpose(1, 2).reshape(count * rows, c * _PATCH, columns, 1)
    patches = strips.contiguous(memory_format=torch.channels_last).permute(0, 2, 3, 1)
    return patches.view(torch.uint8).view(count, rows, columns, -1).float().permute(0, 3, 1, 2)
