"""From screens to frames, with the very pixels that ALE's own resizing gives."""

from functools import cache
from typing import Any

import numpy as np

from mylib.core.jit import jitted
from mylib.env.atari.kernels.areas import shrink
from mylib.env.atari.preprocessing import Preprocessing

_LUMA = np.array([2989, 5870, 1140], np.int32)  # the emulator's own weights, in ten-thousandths
_LEAST_OVERLAP = 1e-3  # of a pixel; ALE's resizing ignores less


def frame_of(screens: list[np.ndarray], options: Preprocessing) -> np.ndarray:
    """The vector env's frame, to the bit, for a step's last two RGB screens or a game's first.

    It takes the brighter of the two at each pixel, as sprites flicker.
    """
    if not options.warp_frame:
        return np.maximum(screens[0], screens[-1])
    first, last = ((screen @ _LUMA + 5000) // 10_000 for screen in (screens[0], screens[-1]))
    return _resized(np.maximum(first, last), options.frame_size)


def resized_quickly(screens: np.ndarray, size: int) -> np.ndarray:
    """From grey screens [N, h, w] to frames [N, size, size], several times as fast as ALE."""
    kernel = jitted(shrink, "u1[,,] i8[,] f4[,] i8[,] f4[,] u1[,,]", rounds_as_written=True)
    assert kernel is not None, "without Numba, ALE resizes"
    count, height, width = screens.shape
    frames = np.empty((count, size, size), np.uint8)
    kernel(screens, *_coverage(width, size), *_coverage(height, size), frames)
    return frames


def _resized(grey: np.ndarray, size: int) -> np.ndarray:
    """Each of `size` × `size` pixels as the mean of the area that it covers.

    Sums run across and then down, term by term in float32, so that they round as ALE's.
    """
    image: Any = grey.astype(np.float32)
    for _axis in range(2):
        lines = image.T
        rows, shares = _coverage(len(lines), size)
        image = sum(share[:, None] * lines[row] for row, share in zip(rows.T, shares.T))
    return np.rint(image).astype(np.uint8)


@cache
def _coverage(source: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The source rows under each of `size` output rows, and the share that each contributes."""
    width = 1 / (size / source)
    starts = np.arange(size)[:, None] * width
    rows = starts.astype(int) + np.arange(source // size + 2)
    overlap = np.minimum(rows + 1, np.minimum(starts + width, source)) - np.maximum(rows, starts)
    shares = np.where(overlap > _LEAST_OVERLAP, overlap / np.minimum(width, source - starts), 0)
    return rows.clip(max=source - 1), shares.astype(np.float32)
