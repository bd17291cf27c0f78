"""A small network for Atari frames, built to learn quickly on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.errors import UsageError
from mylib.core.overrides import has_hooks
from mylib.net.common import Shape
from mylib.net.foreground import PATCH
from mylib.net.heads import dueling
from mylib.net.patches import Patches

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
        if h % PATCH or w % PATCH or min(h, w) < 3 * PATCH:
            raise UsageError(f"frame sides must be multiples of 4 from 12 up, got {h} × {w}")
        self.device = device
        self.action_num, self.num_quantiles = int(np.prod(action_shape)), num_quantiles
        self.patches = Patches(c, h, w, 16, 255 / white / _GREY_LEVELS_PER_UNIT)
        self.convolutions = nn.Sequential(
            nn.Conv2d(16, 32, kernel_size=3, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, kernel_size=3, stride=2, padding=1),  # or an edge goes unseen
            nn.ReLU(inplace=True),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._own_layers = [self.patches, self.convolutions, *self.convolutions]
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
        features = self._features(torch.as_tensor(obs, device=self.device))
        features = features.permute(0, 2, 3, 1).flatten(1)  # the order they have in memory
        out = self.head(features).view(-1, 1 + self.action_num, self.num_quantiles)
        return dueling(out[:, :1], out[:, 1:]), state

    def _features(self, frames: Tensor) -> Tensor:
        """Visits only what differs from the background, unless a layer is replaced or hooked."""
        layers = [self.patches, self.convolutions, *self.convolutions]
        is_ours = layers == self._own_layers and not any(map(has_hooks, layers))
        if not is_ours or (found := self.patches.foreground(frames)) is None:
            return self.convolutions(self.patches(frames))
        for conv in layers[2::2]:
            found = found.convolved(conv)  # type: ignore[arg-type]
        return found.dense()


class CompactDQN(CompactQRDQN):
    """`CompactQRDQN` with one output for each action: [B, A]."""

    def __init__(
        self, c: int, h: int, w: int, action_shape: Shape, device: Any = "cpu", **kwargs: Any
    ) -> None:
        super().__init__(c, h, w, action_shape, 1, device, **kwargs)

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        values, state = super().forward(obs, state)
        return values.squeeze(2), state
