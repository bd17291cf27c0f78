"""Maps of grid worlds, read from text."""

import os
import re
import textwrap
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mylib.core.errors import UsageError

WALL, FLOOR, START, GOAL, LAVA = "* sg%"
MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))  # (x, y) of right, down, left and up
MOST_STATES = 250_000

_MOST_BYTES = 2**22
_SPELLINGS = str.maketrans("#.SG", "* sg")
_UNKNOWN = re.compile(r"[^* sg%]")

_FOUR_ROOMS = """
*************
*     *     *
*     *     *
*           *
*     *     *
*     *     *
** ****     *
*     *** ***
*     *     *
*     *     *
*           *
*     *     *
*************
"""
_DAYAN = """
*************
*           *
*g    ****  *
*     *     *
*     *s    *
*     *     *
*     ****  *
*           *
*************
"""
_MIRRORED_ROOMS = """
*******
*    g*
*     *
*     *
*** ***
*    g*
*     *
*     *
*******
"""


def _room(side: int) -> str:
    return "\n".join([WALL * (side + 2), *[WALL + FLOOR * side + WALL] * side, WALL * (side + 2)])


NAMED_MAPS = {
    "classic_fourrooms": _FOUR_ROOMS,  # Sutton, Precup and Singh 1999
    "dayan": _DAYAN,  # Dayan 1993
    "mirrored_rooms": _MIRRORED_ROOMS,  # Castro 2020
    "four_state": _room(2),
    "openroom": _room(10),
}


@dataclass(frozen=True, eq=False)
class GridMap:
    """`cells` [y, x] are the map's characters. Its states are those that are not walls, by rows."""

    cells: np.ndarray

    @cached_property
    def positions(self) -> np.ndarray:
        """Each state's (x, y): [S, 2]."""
        return np.argwhere(self.cells != WALL)[:, ::-1]

    @cached_property
    def successors(self) -> np.ndarray:
        """The state after each of the four moves, and after none: [S, 5]."""
        own, numbers = np.arange(len(self.positions)), np.full(self.cells.shape, -1)
        numbers[self.cells != WALL] = own
        x, y = (self.positions[:, None] + [*MOVES, (0, 0)]).transpose(2, 0, 1)
        return np.where(numbers[y, x] < 0, own[:, None], numbers[y, x])

    def holds(self, marks: str) -> np.ndarray:
        """Which states [S] have one of these characters."""
        return np.isin(self.cells[self.cells != WALL], list(marks))


def read_map(source: str | os.PathLike[str]) -> GridMap:
    """A named map, such as `classic_fourrooms`, or else the one in a text file.

    Args:
        source: the name or the path.
    """
    if source in NAMED_MAPS:
        return parse_map(NAMED_MAPS[str(source)])
    try:
        with Path(source).open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise UsageError(f"{source} is over 4 MiB, which is the most for a map.")
        return parse_map(content.decode("utf-8-sig"), str(source))
    except OSError as error:
        raise UsageError(
            f"Cannot read the map {str(source)[:200]!r}: {error.strerror}. Give a text file, or "
            f"one of {', '.join(NAMED_MAPS)}."
        ) from None
    except UnicodeDecodeError:
        raise UsageError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None


def parse_map(text: str, name: str = "The map") -> GridMap:
    """`*` or `#` is a wall, a space or `.` floor, `s` the start, `g` a goal and `%` lava.

    Letter case, indentation, trailing spaces and blank lines around the map make no difference.

    Args:
        text: the map, with a line for each row.
        name: what error messages call it.
    """
    if len(text) > _MOST_BYTES:
        raise UsageError(f"{name} is over 4 MiB, which is the most for a map.")
    lines = [line.rstrip() for line in text.removeprefix("\ufeff").splitlines()]
    if not any(lines):
        raise UsageError(f"{name} is empty.")
    top = next(number for number, line in enumerate(lines) if line)
    rows = textwrap.dedent("\n".join(lines)).strip("\n").translate(_SPELLINGS).split("\n")
    left = len(lines[top]) - len(rows[0])

    def fault(y: int, x: int, cause: str) -> UsageError:
        return UsageError(f"{name}, line {top + y + 1}, column {left + x + 1}: {cause}.")

    ((width, _),) = Counter(map(len, filter(None, rows))).most_common(1)
    for y, row in enumerate(rows):
        if found := _UNKNOWN.search(row):
            raise fault(y, found.start(), f"{found[0]!r} is not one of * # . s g % or a space")
        if len(row) != width:
            cause = f"this row is {len(row)} wide, and others are {width}; each ends in a wall"
            raise fault(y, min(len(row), width), cause)
        for x in range(width) if y in (0, len(rows) - 1) else (0, width - 1):
            if row[x] != WALL:
                raise fault(y, x, "the border is open; put a wall here")
    if (states := sum(width - row.count(WALL) for row in rows)) > MOST_STATES:
        raise UsageError(f"{name} has {states:,} states, and the most is {MOST_STATES:,}.")
    cells = np.array(rows).view("U1").reshape(len(rows), width)
    if len(starts := np.argwhere(cells == START)) > 1:
        raise fault(starts[1, 0], starts[1, 1], "this is a second start")
    if not np.isin(cells, [FLOOR, START]).any():
        raise UsageError(f"{name} has no floor to start on.")
    return GridMap(cells)
