"""Convolving only the parts of frames that differ from a background, with the same result."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from mylib.core.overrides import runs_as_written

PATCH = 4  # so that a row of a patch of bytes is one 32-bit word
_MOST_FOREGROUND = 0.4  # above this share of the patches, picking them out costs more than it saves


@dataclass
class Foreground:
    """A feature map [B, C, H, W] in which most cells hold the same vector, kept only once."""

    rows: np.ndarray  # [B, H, W], each cell's row of `vectors`; 0 is the background's
    vectors: Tensor  # [1 + T, C]

    @classmethod
    def of_patches(cls, frames: np.ndarray, background: np.ndarray) -> "Foreground | None":
        """`pixel_unshuffle(frames - background, 4)` for bytes, or None if many patches differ."""
        count, c, h, w = frames.shape
        height, width = h // PATCH, w // PATCH
        grey = background.astype(np.uint8)
        if (grey != background).any():
            return None
        words, blank = frames.view(np.uint32).reshape(count, c, -1), grey.view(np.uint32).ravel()
        lines = (words != blank).any(1).reshape(count * height, PATCH, width)
        places = np.flatnonzero(lines[:, 0] | lines[:, 1] | lines[:, 2] | lines[:, 3])
        if len(places) > _MOST_FOREGROUND * count * height * width:
            return None
        sample, patch = np.divmod(places, height * width)
        sources = _words_of_patches(c, h, w).take(patch, 0)  # [T, c * 4]
        behind = np.tile(blank, c).take(sources).view(np.uint8)
        sources += (sample * words[0].size)[:, None]
        vectors = np.zeros((1 + len(places), c * PATCH * PATCH), np.float32)
        vectors[1:] = np.subtract(words.take(sources).view(np.uint8), behind, dtype=np.int16)
        return cls(_numbered(places, (count, height, width)), torch.from_numpy(vectors))

    def mapped(self, weight: Tensor, bias: Tensor | None) -> "Foreground":
        """The result of a 1 × 1 convolution, and then of ReLU."""
        return Foreground(self.rows, linear(self.vectors, weight, bias).relu_())

    def convolved(self, conv: nn.Conv2d) -> "Foreground":
        """The result of a square convolution, and then of ReLU."""
        count, height, width = self.rows.shape
        cells = windows_of(height, width, conv.kernel_size[0], conv.stride[0], int(conv.padding[0]))
        # One more cell in each map, and one more vector, stand for the padding.
        rows = np.full((count, height * width + 1), len(self.vectors))
        rows[:, :-1] = self.rows.reshape(count, -1)
        vectors = pad(self.vectors, (0, 0, 0, 1))
        windows = rows.take(cells, 1).reshape(-1, cells.shape[2])
        places = np.flatnonzero(np.einsum("wk->w", windows))  # far quicker than `any`
        sources = np.zeros((1 + len(places), cells.shape[2]), np.int64)
        windows.take(places, 0, out=sources[1:], mode="clip")
        inputs = _rows_at(vectors, sources).view(len(sources), -1)
        gathered = Foreground(_numbered(places, (count, *cells.shape[:2])), inputs)
        return gathered.mapped(conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias)

    def dense(self) -> Tensor:
        """[B, C, H, W], channels last."""
        return _rows_at(self.vectors, self.rows).view(*self.rows.shape, -1).permute(0, 3, 1, 2)


def is_usual(conv: Any, kind: type = nn.Conv2d) -> bool:
    """Whether it is that kind's own square convolution, with at most zeros for padding."""
    return (
        runs_as_written(conv, kind)
        and all(size[0] == size[1] for size in (conv.kernel_size, conv.stride, conv.padding))
        and (conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), 1, "zeros")
    )


def _rows_at(vectors: Tensor, rows: np.ndarray) -> Tensor:
    return vectors.index_select(0, torch.from_numpy(rows.ravel()))


def _numbered(places: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    rows = np.zeros(shape, np.int64)
    rows.ravel()[places] = np.arange(1, len(places) + 1)
    return rows


@cache
def windows_of(height: int, width: int, size: int, stride: int, padding: int) -> np.ndarray:
    """The cells that each output sees, or `height * width` for padding: [H, W, size * size]."""
    cells = np.arange(height * width).reshape(height, width)
    padded = np.pad(cells, padding, constant_values=cells.size)
    windows = sliding_window_view(padded, (size, size))[::stride, ::stride]
    return windows.reshape(*windows.shape[:2], -1).copy()


@cache
def _words_of_patches(c: int, h: int, w: int) -> np.ndarray:
    """Where each patch's 32-bit words lie in an observation: [patches, c * 4]."""
    words = np.arange(c * h * w // PATCH).reshape(c, h // PATCH, PATCH, w // PATCH)
    return words.transpose(1, 3, 0, 2).reshape(-1, c * PATCH)
