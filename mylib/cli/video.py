"""The video that `mylib inspect` makes of an episode."""

from typing import Any

import numpy as np
from PIL import Image

from mylib.core.errors import UsageError
from mylib.core.resources import require_memory
from mylib.data import ReplayBuffer, tree
from mylib.data.store.episodes import Episodes
from mylib.run.outputs.video import as_image, extremes, write_gif

_FRAMES_PER_SECOND = 25
_FILM_SIDE = 240  # smaller frames are enlarged toward this


def write_video(
    buffer: ReplayBuffer, episodes: Episodes, number: int, max_steps: int, path: str
) -> int:
    """Write the frames that an episode's rows hold to a GIF. Returns how many."""
    if not 0 <= number < (count := len(episodes.starts)):
        raise UsageError(f"There is no episode {number}: the buffer has {count:,}, counted from 0.")
    if max_steps < 1:
        raise UsageError(f"--film-steps must be above 0, got {max_steps}.")
    start = episodes.starts[number]
    rows = episodes.rows[start : start + min(episodes.lengths[number], max_steps)]
    leaves = [leaf for _, leaf in tree.leaves(buffer.row_store.columns["obs"]) if _is_picture(leaf)]
    if not leaves:
        raise UsageError("Its observations are not pictures, so they make no video.")
    column, low, high = leaves[0], 0.0, 0.0
    # Four channels are a stack of frames, unless the last is an opacity that never varies.
    is_rgba = column.shape[-1] == 4 and column.dtype != bool
    for row in rows:
        is_rgba = is_rgba and bool((column[row][..., 3] == column[rows[0]][..., 3].max()).all())
    for row in rows:
        low, high = extremes(_frame(column[row], is_rgba), low, high)

    def image(row: int) -> Image.Image:
        small = as_image(_frame(column[row], is_rgba), low, high)
        zoom = max(1, round(_FILM_SIDE / max(small.size)))
        return small.resize((small.width * zoom, small.height * zoom), Image.Resampling.NEAREST)

    first = image(rows[0])
    require_memory(len(rows) * first.width * first.height * 2, "The video", "Lower --film-steps.")
    write_gif([image(row) for row in rows], path, _FRAMES_PER_SECOND)
    return len(rows)


def _is_picture(column: Any) -> bool:
    sides = sorted(column.shape[1:])
    return column.dtype.kind in "biuf" and 2 <= len(sides) <= 4 and sides[-2] > 4


def _frame(obs: np.ndarray, is_rgba: bool) -> np.ndarray:
    """The newest frame of an observation, as [H, W] or [H, W, 3]."""
    if obs.ndim == 4:
        obs = obs[-1]
    if obs.ndim == 2 or obs.shape[-1] == 3:
        return obs
    if is_rgba:
        return obs[..., :3]
    planes = np.moveaxis(obs, -1, 0) if obs.shape[-1] < obs.shape[0] else obs
    if obs.dtype == bool:  # each kind of object has a plane, and gets a shade
        return (planes * np.linspace(0, 1, len(planes) + 1)[1:, None, None]).max(0)
    return planes[-1]
