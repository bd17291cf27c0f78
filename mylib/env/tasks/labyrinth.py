"""The partially observable labyrinth (Ermolov and Sebe 2020), as `mylib/Labyrinth-v0`."""

import sys
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError

_MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
_MOST_SIZE = 100
_PICTURE_PIXELS = 280
_COLOURS = {"#": (60, 60, 70), " ": (245, 245, 245), ".": (190, 215, 240), "@": (220, 70, 50)}


class LabyrinthEnv(gym.Env[np.ndarray, int]):
    """Visit every cell of a new maze, at a cost of 1 a step, seeing only which ways are open.

    Actions 0 to 3 move to x - 1, y + 1, x + 1 and y - 1, unless a wall is in the way. In text and
    pictures, x counts lines and y columns. The "human" mode draws in the terminal.

    Args:
        size: cells to a side.
    """

    metadata = {"render_modes": ["ansi", "human", "rgb_array"], "render_fps": 6}

    def __init__(self, size: int = 3, render_mode: str | None = None) -> None:
        if not (isinstance(size, int | np.integer) and 2 <= size <= _MOST_SIZE):
            raise UsageError(f"A labyrinth's size is from 2 to {_MOST_SIZE}, got {size!r}.")
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise UsageError(f"render_mode is ansi, human, rgb_array or None, not {render_mode!r}")
        self.observation_space = spaces.Box(0, 1, (len(_MOVES),), np.uint8)
        self.action_space = spaces.Discrete(len(_MOVES))  # type: ignore[assignment]
        self.render_mode, self._size, self._printed = render_mode, int(size), ""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._open = _carve(self._size, self.np_random)
        self._cell = divmod(int(self.np_random.integers(self._size**2)), self._size)
        self._visited, self._steps = {self._cell}, 0
        return self._open[self._cell].copy(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if action not in range(len(_MOVES)):
            raise UsageError(f"action {action} is not in {self.action_space}")
        if self._open[self._cell][action]:
            self._cell = _moved(self._cell, action)
            self._visited.add(self._cell)
        self._steps += 1
        if self.render_mode == "human":
            self.render()
        return self._open[self._cell].copy(), -1.0, len(self._visited) == self._size**2, False, {}

    def render(self) -> Any:
        if self.render_mode == "rgb_array":
            colours = np.array([[_COLOURS[mark] for mark in line] for line in self._marks(".")])
            zoom = max(1, _PICTURE_PIXELS // len(colours))
            return colours.astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)
        if self.render_mode == "human" and self._steps:
            self._print()
        return "\n".join(map("".join, self._marks(" "))) if self.render_mode == "ansi" else None

    def _marks(self, visited: str) -> np.ndarray:
        marks = np.full((2 * self._size + 1,) * 2, "#")
        marks[1::2, 1::2] = " "
        marks[2::2, 1::2][self._open[..., 2] == 1] = " "
        marks[1::2, 2::2][self._open[..., 1] == 1] = " "
        for cell in self._visited:
            marks[1::2, 1::2][cell] = "@" if cell == self._cell else visited
        return marks

    def _print(self) -> None:
        status = f"step {self._steps}: {len(self._visited)} of {self._size**2} cells"
        text = "\n".join([*map(" ".join, self._marks(".")), status])
        if text != self._printed:
            redraws = self._steps > 1 and sys.stdout.isatty()
            print(f"\x1b[{2 * self._size + 2}F" * redraws + text, flush=True)
        self._printed = text


def _moved(cell: tuple[int, int], action: int) -> tuple[int, int]:
    return cell[0] + _MOVES[action][0], cell[1] + _MOVES[action][1]


def _carve(size: int, rng: np.random.Generator) -> np.ndarray:
    """Which ways are open [x, y, action], by a random depth-first search from (0, 0)."""
    ways = np.zeros((size, size, len(_MOVES)), np.uint8)
    path, unreached = [(0, 0)], set(np.ndindex(size, size)) - {(0, 0)}
    while unreached:
        if not (fresh := [a for a in range(len(_MOVES)) if _moved(path[-1], a) in unreached]):
            path.pop()
            continue
        action = fresh[rng.integers(len(fresh))]
        path.append(_moved(path[-1], action))
        unreached.remove(path[-1])
        ways[path[-2]][action] = ways[path[-1]][(action + 2) % len(_MOVES)] = 1
    return ways
