"""A MiniGrid env that is made from a map, and whose dynamics are a few tables."""

import math
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Goal, Lava, Wall
from minigrid.minigrid_env import MiniGridEnv

from mylib.core.errors import UsageError
from mylib.core.resources import require_memory
from mylib.env.grid.maps import FLOOR, GOAL, LAVA, MOVES, START, WALL, GridMap, read_map
from mylib.env.grid.text import grid_as_text

Position = tuple[int, int]
_TILE_SIZE, _MOST_TILE_SIZE = 8, 64
_RENDERED_PIXELS = 416  # to a side, for a map that is not larger


class Rules(NamedTuple):
    """With its map's `successors`, all of a grid world's dynamics."""

    move_chances: np.ndarray  # [A, 5], of the four moves and of none
    entry_rewards: np.ndarray  # [S]
    terminal: np.ndarray  # [S]
    starts: np.ndarray  # the states that are drawn from


class GridWorldEnv(MiniGridEnv):
    """Actions 0 to 3 move right, down, left and up. An observation is `{"state": id}`.

    Entering a goal pays 1. Lava ends the episode and pays nothing. A position is (column, row).

    Args:
        layout: a named map, a map's file, or what `parse_map` gives.
        stochasticity: the chance of a slip, which is any of the other three moves or none.
        episodic: a goal ends the episode. If not, each new entry pays again.
        custom_rewards: (x, y, reward) for goals that do not pay 1.
        agent_pos: in place of the map's start. With neither, each episode draws a floor cell.
        goal_pos: in place of the map's goals. With neither, there is no goal.
        goal_seed: in place of them, one goal on the floor cell that this seed draws.
        image: also observe an `image` of the whole grid, with `tile_size` pixels to a cell's side.
    """

    metadata = {"render_modes": ["ansi", "human", "rgb_array"], "render_fps": 10}

    def __init__(
        self,
        layout: str | os.PathLike[str] | GridMap = "classic_fourrooms",
        stochasticity: float = 0.0,
        episodic: bool = True,
        custom_rewards: Iterable[tuple[int, int, float]] = (),
        agent_pos: Position | None = None,
        goal_pos: Position | None = None,
        goal_seed: int | None = None,
        max_steps: int = 100,
        image: bool = False,
        tile_size: int = _TILE_SIZE,
        render_mode: str | None = None,
    ) -> None:
        if not (0 <= stochasticity <= 1 and max_steps >= 1 and 1 <= tile_size <= _MOST_TILE_SIZE):
            raise UsageError(
                "stochasticity must be from 0 to 1, max_steps 1 or more, and tile_size from 1 to "
                f"{_MOST_TILE_SIZE}; got {stochasticity}, {max_steps} and {tile_size}."
            )
        if tile_size != _TILE_SIZE and not image:
            raise UsageError("tile_size is that of the observed image, so it needs image=True.")
        given = layout if isinstance(layout, GridMap) else read_map(layout)
        self.map = grid = _placed(given, agent_pos, goal_pos, goal_seed)
        self.rules = Rules(
            np.where(np.eye(len(MOVES), len(MOVES) + 1), 1 - stochasticity, stochasticity / 4),
            _entry_rewards(grid, custom_rewards),
            terminal=grid.holds(LAVA + GOAL * episodic),
            starts=np.flatnonzero(grid.holds(START if START in grid.cells else FLOOR)),
        )
        if not len(self.rules.starts):
            raise UsageError("The goal leaves no floor to start on.")
        height, width = grid.cells.shape
        super().__init__(
            MissionSpace(_mission),
            width=width,
            height=height,
            max_steps=int(max_steps),
            render_mode=render_mode,
            tile_size=min(32, max(2, _RENDERED_PIXELS // max(width, height))),
        )
        things = {WALL: Wall(), GOAL: Goal(), LAVA: Lava()}
        self.grid.grid = [things.get(mark) for mark in grid.cells.flat]
        self._image_tile, self._backgrounds = tile_size * image, dict[int, np.ndarray]()
        parts: dict[str, spaces.Space[Any]] = {"state": spaces.Discrete(len(grid.positions))}
        if image:
            shape = (height * tile_size, width * tile_size, 3)
            require_memory(8 * math.prod(shape), "The image", "Use a smaller tile_size.")
            parts["image"] = spaces.Box(0, 255, shape, np.uint8)
        self.observation_space, self.action_space = spaces.Dict(parts), spaces.Discrete(len(MOVES))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if action not in range(len(MOVES)):
            raise UsageError(f"action {action} is not in {self.action_space}")
        before, (move_chances, rewards, terminal, _) = self._state, self.rules
        chances = move_chances[int(action)]
        move = int(chances.cumsum()[:-1].searchsorted(self.np_random.random(), "right"))
        if not terminal[before]:
            heading = move if move < len(MOVES) else self.agent_dir
            self._stand(self.map.successors[before, move], heading)
        self.step_count += 1
        if self.render_mode == "human":
            self.render()
        reward = float(rewards[self._state]) if self._state != before else 0.0
        terminated, truncated = bool(terminal[self._state]), self.step_count >= self.max_steps
        return self.gen_obs(), reward, terminated, truncated, {}

    def gen_obs(self) -> dict[str, Any]:
        if not self._image_tile:
            return {"state": self._state}
        return {"state": self._state, "image": self.get_full_render(False, self._image_tile)}

    def render(self) -> Any:
        return grid_as_text(self) if self.render_mode == "ansi" else super().render()

    def get_full_render(self, highlight: bool, tile_size: int) -> np.ndarray:
        """Only the agent's tile is drawn anew. It sees everything, so nothing is highlighted."""
        if tile_size not in self._backgrounds:
            self._backgrounds[tile_size] = self.grid.render(tile_size, (-1, -1))
        picture, (x, y) = self._backgrounds[tile_size].copy(), self.agent_pos
        tile = Grid.render_tile(self.grid.get(x, y), self.agent_dir, tile_size=tile_size)
        picture[y * tile_size : (y + 1) * tile_size, x * tile_size : (x + 1) * tile_size] = tile
        return picture

    def _gen_grid(self, width: int, height: int) -> None:
        self._stand(self.np_random.choice(self.rules.starts), 0)

    def _stand(self, state: int, heading: int) -> None:
        self._state, self.agent_dir = int(state), heading
        self.agent_pos = tuple(self.map.positions[state].tolist())


def _mission() -> str:
    return "reach a goal"


def _placed(
    grid: GridMap, start: Position | None, goal: Position | None, goal_seed: int | None
) -> GridMap:
    if goal is not None and goal_seed is not None:
        raise UsageError("Give goal_pos or goal_seed, not both.")
    cells = grid.cells.copy()
    if goal is not None or goal_seed is not None:
        cells[cells == GOAL] = FLOOR
    if start is not None:
        cells[cells == START] = FLOOR
        cells[_index(cells, start, FLOOR, "The start", "free floor")] = START
    if goal_seed is not None:
        if not len(free := np.argwhere(cells == FLOOR)):
            raise UsageError("The map has no free floor for a goal.")
        goal = tuple(np.random.default_rng(goal_seed).choice(free)[::-1])
    if goal is not None:
        cells[_index(cells, goal, FLOOR, "The goal", "free floor")] = GOAL
    return GridMap(cells)


def _entry_rewards(grid: GridMap, custom: Iterable[tuple[int, int, float]]) -> np.ndarray:
    rewards = (grid.cells == GOAL).astype(float)
    for x, y, reward in custom:
        rewards[_index(grid.cells, (x, y), GOAL, "A custom reward", "a goal")] = reward
    if not np.isfinite(rewards).all():
        raise UsageError("A custom reward is not a finite number.")
    return rewards[grid.cells != WALL]


def _index(cells: np.ndarray, position: Position, mark: str, what: str, place: str) -> Position:
    (x, y), (height, width) = position, cells.shape
    if not (x in range(width) and y in range(height) and cells[int(y), int(x)] == mark):
        raise UsageError(
            f"{what} must be on {place}, and ({x}, {y}) is not. A position is (column, row), from "
            f"(0, 0) at the top left to ({width - 1}, {height - 1})."
        )
    return int(y), int(x)
