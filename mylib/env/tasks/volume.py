"""A task in three dimensions, registered as `mylib/Volume-v0`."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError

_MOVES = np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]])
_AGENT_SHADE, _GOAL_SHADE = 255, 128
_MOST_SIZE = 512
_VIEW_PIXELS = 180
_BORDER_SHADE = 64


class VolumeEnv(gym.Env[np.ndarray, int]):
    """Move a white block onto a grey one, which pays 1. Both start at random, in different cells.

    Actions 0 to 5 move it one block's length up and down the depth, height and width. A wall
    stops it. A picture shows the volume from three sides.

    Args:
        size: the volume's side in voxels. Observations are (1, size, size, size) bytes.
        block: the blocks' side, which must divide `size`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}

    def __init__(self, size: int = 36, block: int = 4, render_mode: str | None = None) -> None:
        is_whole = all(isinstance(side, int | np.integer) for side in (size, block))
        if not (is_whole and 0 < block < size <= _MOST_SIZE and size % block == 0):
            raise UsageError(
                f"A volume's size must be two or more whole blocks and at most {_MOST_SIZE}, "
                f"got size={size!r} and block={block!r}."
            )
        if render_mode not in (None, "rgb_array"):
            raise UsageError(f"render_mode is rgb_array or None, not {render_mode!r}")
        self.observation_space = spaces.Box(0, 255, (1, size, size, size), np.uint8)
        self.action_space = spaces.Discrete(len(_MOVES))  # type: ignore[assignment]
        self.render_mode = render_mode
        self._size, self._block, self._cells = size, block, size // block

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        places = self.np_random.choice(self._cells**3, 2, replace=False)
        self._agent, self._goal = np.transpose(np.unravel_index(places, [self._cells] * 3))
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(_MOVES):
            raise UsageError(f"action {action} is not in {self.action_space}")
        self._agent = np.clip(self._agent + _MOVES[action], 0, self._cells - 1)
        arrived = self._agent.tolist() == self._goal.tolist()
        return self._observe(), float(arrived), arrived, False, {}

    def render(self) -> Any:
        volume, zoom = self._observe()[0], max(1, _VIEW_PIXELS // self._size)
        views = [volume.max(axis).repeat(zoom, 0).repeat(zoom, 1) for axis in range(3)]
        grey = np.hstack([np.pad(view, 2, constant_values=_BORDER_SHADE) for view in views])
        return np.dstack([grey] * 3)

    def _observe(self) -> np.ndarray:
        volume, side = np.zeros((1, *[self._size] * 3), np.uint8), self._block
        for cell, shade in ((self._goal, _GOAL_SHADE), (self._agent, _AGENT_SHADE)):
            d, h, w = (cell * side).tolist()
            volume[0, d : d + side, h : h + side, w : w + side] = shade
        return volume
