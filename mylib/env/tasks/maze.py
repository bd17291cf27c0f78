"""One fixed maze with a single reward at its far end, which chance alone seldom finds."""

from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError

_MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))  # as a row and a column
_MOST_SIZE = 50
_WALL, _GOAL, _AGENT = 64, 128, 255
_RENDERED_PIXELS = 16  # to a square's side


class MazeEnv(gym.Env[Any, Any]):
    """Actions 0 to 3 move right, down, left and up. Reaching the goal pays 1, and ends the episode.

    The agent starts in the top left cell, and the goal is the cell that is furthest from there.

    Args:
        size: cells to a side.
        layout_seed: chooses the maze.
        view: "cell" shows the number of the agent's cell, "position" its row and column from -1 to
            1, and "pixels" a grey picture with a pixel for each cell and each wall.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(
        self,
        size: int = 8,
        layout_seed: int = 0,
        view: Literal["cell", "position", "pixels"] = "cell",
        render_mode: str | None = None,
    ) -> None:
        if not 2 <= size <= _MOST_SIZE or view not in ("cell", "position", "pixels"):
            raise UsageError(
                "a maze has a size from 2 to 50, and a view of cell, position or pixels"
            )
        self._size, self._view, self.render_mode = size, view, render_mode
        self._picture, self._goal = _carved(size, np.random.default_rng(layout_seed))
        self.action_space = spaces.Discrete(len(_MOVES))
        self.observation_space = {
            "cell": spaces.Discrete(size * size),
            "position": spaces.Box(-1, 1, (2,)),
            "pixels": spaces.Box(0, 255, self._picture.shape, np.uint8),
        }[view]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._at = (1, 1)
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        (row, column), (down, right) = self._at, _MOVES[action]
        if self._picture[row + down, column + right] != _WALL:
            self._at = row + 2 * down, column + 2 * right
        has_arrived = self._at == self._goal
        return self._observe(), float(has_arrived), has_arrived, False, {}

    def render(self) -> Any:
        large = self._with_agent().repeat(_RENDERED_PIXELS, 0).repeat(_RENDERED_PIXELS, 1)
        return np.stack([large] * 3, 2)

    def _with_agent(self) -> np.ndarray:
        picture = self._picture.copy()
        picture[self._at] = _AGENT
        return picture

    def _observe(self) -> Any:
        row, column = self._at[0] // 2, self._at[1] // 2
        if self._view == "position":
            return np.array([row, column], np.float32) * 2 / (self._size - 1) - 1
        return row * self._size + column if self._view == "cell" else self._with_agent()


def _carved(size: int, rng: np.random.Generator) -> tuple[np.ndarray, tuple[int, int]]:
    """By a random depth-first search: the picture, and its furthest cell."""
    picture = np.full((2 * size + 1, 2 * size + 1), _WALL, np.uint8)
    path, furthest = [(1, 1)], (0, (1, 1))
    while path:
        row, column = at = path[-1]
        picture[at], furthest = 0, max(furthest, (len(path) - 1, at))
        near = [(row + 2 * down, column + 2 * right) for down, right in _MOVES]
        if fresh := [one for one in near if min(one) > 0 and max(one) < 2 * size and picture[one]]:
            path.append(chosen := fresh[rng.integers(len(fresh))])
            picture[(row + chosen[0]) // 2, (column + chosen[1]) // 2] = 0
        else:
            path.pop()
    picture[furthest[1]] = _GOAL
    return picture, furthest[1]
