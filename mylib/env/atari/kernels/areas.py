"""Shrinking screens. `resizing` describes the tables."""

import numpy as np

Array = np.ndarray


def shrink(
    screens: Array, columns: Array, across: Array, rows: Array, down: Array, frames: Array
) -> None:
    """A line that repeats the one above it, as most do, is summed only once."""
    height, width, size = screens.shape[1], screens.shape[2], frames.shape[2]
    lines, sums = np.empty((height, size), np.float32), np.empty(size, np.float32)
    line_of = np.empty(height, np.int64)
    for n in range(len(screens)):
        for y in range(height):
            pixels, above, changes = screens[n, y], screens[n, y - 1], np.uint8(y == 0)
            for x in range(width):
                changes = np.uint8(changes | (pixels[x] ^ above[x]))
            line_of[y] = y if changes else line_of[y - 1]
            for x in range(size if changes else 0):
                total = np.float32(0)
                for k in range(columns.shape[1]):
                    total += across[x, k] * np.float32(pixels[np.uint64(columns[x, k])])
                lines[y, x] = total
        for y in range(size):
            sums[:] = 0
            for k in range(rows.shape[1]):
                share, line = down[y, k], lines[line_of[rows[y, k]]]
                for x in range(size):
                    sums[x] += share * line[x]
            for x in range(size):
                frames[n, y, x] = np.int32(np.rint(sums[x]))
