"""First layers for frames of bytes, which are fast because they work on 4 × 4 patches."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

PATCH = 4  # so that a row of a patch of bytes is one 32-bit word
_MOST_FOREGROUND = 0.4  # above this share of the patches, picking them out costs more than it saves


class NatureConv(nn.Conv2d):
    """An 8 × 8 convolution of stride 4, which takes bytes too. Over patches, it is 2 × 2."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 2 * PATCH, stride=PATCH)

    def forward(self, input: Tensor) -> Tensor:
        if input.dtype != torch.uint8:
            return super().forward(input)
        if input.ndim != 4 or input.shape[2] % PATCH or input.shape[3] % PATCH:
            return super().forward(input.float())
        return conv2d(
            _as_patches(input), nn.functional.pixel_unshuffle(self.weight, PATCH), self.bias
        )


class Patches(nn.Module):
    """A 4 × 4 convolution of stride 4 over `(frames - background) * scale`, then ReLU."""

    background: Tensor

    def __init__(self, c: int, h: int, w: int, channels: int, scale: float) -> None:
        super().__init__()
        self.conv = nn.Conv2d(c, channels, PATCH, stride=PATCH)
        self.register_buffer("background", torch.zeros(h, w))
        self._scale = scale

    def forward(self, frames: Tensor) -> Tensor:
        weight = self.conv.weight.flatten(1) * self._scale  # far fewer numbers than the frames
        if frames.dtype == torch.uint8 and _is_in_numpys_reach(frames):
            found = _foreground(frames.contiguous().numpy(), self.background.numpy())
            if found is not None:
                return self._on_foreground(frames.shape, weight, *map(torch.from_numpy, found))
        background = _as_patches(self.background.expand(1, *frames.shape[1:]))
        patches = _as_patches(frames).sub_(background)
        return conv2d(patches, weight[..., None, None], self.conv.bias).relu_()

    def _on_foreground(
        self, shape: torch.Size, weight: Tensor, places: Tensor, patches: Tensor
    ) -> Tensor:
        """A patch that equals the background is all zeros, so its output is just the bias."""
        assert self.conv.bias is not None
        found = linear(patches, weight, self.conv.bias).relu_()
        count, rows, columns = shape[0], shape[2] // PATCH, shape[3] // PATCH
        blank = self.conv.bias.to(found.dtype).relu().repeat(columns)
        out = blank.repeat(count * rows).view(-1, len(weight)).index_put((places,), found)
        return out.view(count, rows, columns, len(weight)).permute(0, 3, 1, 2)


def _foreground(frames: np.ndarray, background: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The patches that differ from the background, unless many do.

    Returns their places [T] among all patches, and their differences [T, c * 16].
    """
    count, c, h, w = frames.shape
    rows, columns = h // PATCH, w // PATCH
    grey = background.astype(np.uint8)
    if (grey != background).any():
        return None
    words, blank = frames.view(np.uint32).reshape(count, c, h * columns), grey.view(np.uint32)
    differs = (words != blank.ravel()).any(1).reshape(count * rows, PATCH, columns)
    places = np.flatnonzero(differs[:, 0] | differs[:, 1] | differs[:, 2] | differs[:, 3])
    if len(places) > _MOST_FOREGROUND * count * rows * columns:
        return None
    sample, within = np.divmod(places, rows * columns)
    row, column = np.divmod(within, columns)
    lines = (row * PATCH * columns + column)[:, None] + np.arange(PATCH) * columns  # [T, 4]
    starts = (sample[:, None] * c + np.arange(c)) * blank.size  # [T, c]
    pixels = words.take(starts.repeat(PATCH, 1) + np.tile(lines, c)).view(np.uint8)
    behind = np.tile(blank.take(lines), c).view(np.uint8)
    return places, np.subtract(pixels, behind, dtype=np.int16).astype(np.float32)


def _as_patches(frames: Tensor) -> Tensor:
    """`pixel_unshuffle` into channels-last floats, where the convolution is 1 × 1 and fast."""
    if frames.dtype != torch.uint8:
        patches = nn.functional.pixel_unshuffle(frames.float(), PATCH)
        return patches.contiguous(memory_format=torch.channels_last)
    count, c, h, w = frames.shape
    rows, columns = h // PATCH, w // PATCH
    # The four pixels in a row of a patch move as one int32, in two copies that torch does quickly.
    words = frames.contiguous().view(torch.int32).view(count, c, rows, PATCH, columns)
    strips = words.transpose(1, 2).reshape(count * rows, c * PATCH, columns, 1)
    patches = strips.contiguous(memory_format=torch.channels_last).permute(0, 2, 3, 1)
    return _as_floats(patches.view(torch.uint8).view(count, rows, columns, -1)).permute(0, 3, 1, 2)


def _as_floats(pixels: Tensor) -> Tensor:
    if _is_in_numpys_reach(pixels):  # which casts bytes several times as fast
        return torch.from_numpy(pixels.numpy().astype(np.float32))
    return pixels.float()


def _is_in_numpys_reach(frames: Tensor) -> bool:
    return frames.is_cpu and not torch.compiler.is_compiling()
