"""Any MiniGrid env as characters."""

from typing import Any

import numpy as np

from mylib.env.grid.maps import FLOOR, GOAL, LAVA, WALL

_MARKS = {
    "wall": WALL,
    "goal": GOAL,
    "lava": LAVA,
    "door": "D",
    "key": "K",
    "ball": "O",
    "box": "B",
}
_HEADINGS = ">v<^"


def marks_of(env: Any) -> np.ndarray:
    """[y, x], without the agent. A closed door is `D`, and an open one `d`."""
    grid = env.unwrapped.grid
    return np.array([_mark(thing) for thing in grid.grid]).reshape(grid.height, grid.width)


def grid_as_text(env: Any) -> str:
    """A MiniGrid env's cells, a line for each row, with the agent as `>`, `v`, `<` or `^`."""
    marks, (x, y) = marks_of(env), env.unwrapped.agent_pos
    marks[y, x] = _HEADINGS[env.unwrapped.agent_dir]
    return "\n".join(map("".join, marks))


def _mark(thing: Any) -> str:
    mark = FLOOR if thing is None else _MARKS.get(thing.type, FLOOR)
    return mark.lower() if getattr(thing, "is_open", False) else mark
