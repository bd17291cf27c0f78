"""A first pass over a column, which finds out the ways in which all of it can be read."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mylib.data.tables.readings import Reading
from mylib.data.tables.sources import is_empty

MOST_LABELS = 10_000
_PROBE = 64  # cells that a reading must pass before it is tried on more
_MOST_DAYS = 100_000


class Cell(NamedTuple):
    row: int
    value: Any


class Survey:
    """What has been seen of one column.

    Attributes:
        failures: for each reading that is ruled out, the first cell that it could not read.
        ambiguous: the first cell to which the remaining readings gave different values.
        ranges: the lowest and the highest value under each reading.
        days: under each of the remaining readings of dates, the days that have been seen.
        counts: of each distinct cell, or None if they are too many or were not asked for.
    """

    def __init__(self, name: str, readings: dict[str, Reading], counts: bool) -> None:
        self.name, self.readings = name, readings
        self.failures: dict[str, Cell] = {}
        self.ambiguous: Cell | None = None
        self.empty: int | None = None
        self.ranges = dict.fromkeys(readings, (np.inf, -np.inf))
        self.days: set[tuple[tuple[str, float], ...]] = set()
        self.counts: Counter[Any] | None = Counter() if counts else None

    @property
    def possible(self) -> list[str]:
        return [name for name in self.readings if name not in self.failures]

    def add(self, rows: np.ndarray, cells: pa.Array) -> None:
        if (empty := is_empty(cells)).any():
            self.empty = rows[empty.argmax()]
            return
        read = {name: self._read(name, rows, cells) for name in self.possible}
        values = {name: one for name, one in read.items() if one is not None}
        first, *others = values.values() or [None]
        if (differs := np.any([one != first for one in others], 0)).any():
            at = int(differs.argmax())
            self.ambiguous = self.ambiguous or Cell(rows[at], cells[at].as_py())
        if len(dates := [name for name in values if name in ("dmy", "mdy", "ymd")]) > 1:
            self._note_days(dates, np.stack([values[name] for name in dates], 1) // 86_400)
        if self.counts is not None:
            self._count(cells)

    def agrees_on_order(self) -> bool:
        """Whether the remaining readings of dates put the days in the same order."""
        days = np.array([[dict(day)[name] for name in self.possible] for day in self.days])
        return bool((np.diff(days[days[:, 0].argsort()], axis=0) >= 0).all())

    def furthest_failure(self) -> Cell:
        """Where the reading that lasted longest gave out, which is likeliest to be the mistake."""
        return max(self.failures.values(), key=lambda cell: cell.row)

    def _read(self, name: str, rows: np.ndarray, cells: pa.Array) -> np.ndarray | None:
        for part in (cells[:_PROBE], cells):
            if (unread := np.isnan(values := self.readings[name](part))).any():
                self.failures[name] = Cell(rows[at := int(unread.argmax())], cells[at].as_py())
                return None
        low, high = self.ranges[name]
        self.ranges[name] = min(low, values.min()), max(high, values.max())
        return values

    def _note_days(self, names: list[str], days: np.ndarray) -> None:
        if len(self.days) < _MOST_DAYS:
            _, first = np.unique(days[:, 0], return_index=True)
            self.days.update(tuple(zip(names, day)) for day in days[first].tolist())

    def _count(self, cells: pa.Array) -> None:
        assert self.counts is not None
        if len(found := pc.value_counts(cells)) <= MOST_LABELS:
            self.counts.update(dict(zip(*(part.to_pylist() for part in found.flatten()))))
        if max(len(found), len(self.counts)) > MOST_LABELS:
            self.counts = None
