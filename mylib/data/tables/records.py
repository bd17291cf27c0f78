"""From a table's cells to records of numbers, once a first pass has shown how to read them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.data.action_bounds import box_of
from mylib.data.formats import guards
from mylib.data.tables.columns import Column, Settler
from mylib.data.tables.readings import DATES, NUMBERS, TRUTHS
from mylib.data.tables.schema import Schema
from mylib.data.tables.sources import Chunk, Sources
from mylib.data.tables.survey import MOST_LABELS, Survey

_FLOAT32 = np.finfo(np.float32)
_PRECISION = 1e-4  # of a column's range, which rounding to float32 may not exceed


class Records:
    """Reads the whole table when it is made, and again for each pass over `chunks`.

    Attributes:
        count: the rows.
        notes: what was assumed about them.
    """

    def __init__(self, sources: Sources, bounds: Sequence[float], mark: str | None) -> None:
        if mark not in (None, *NUMBERS):
            raise UsageError(f"the decimal mark is '.' or ',', and not {mark!r}")
        self.sources, self.count, roles = sources, 0, sources.roles
        surveys = self._survey({mark: NUMBERS[mark]} if mark else NUMBERS)
        amounts = [survey for (role, _), survey in surveys.items() if role != "episode"]
        settler = Settler(amounts, sources.where, mark, sources.has_semicolons)
        self._obs = {
            name: settler.observed(surveys["obs", name], name in roles.discrete)
            for name in roles.obs
        }
        may_count = len(roles.act) == 1 and not len(bounds)
        self._act = {
            name: settler.action(surveys["act", name], name in roles.discrete, may_count)
            for name in roles.act
        }
        wanted = {"time": "a number, a date or a time", "terminated": "true or false"}
        self._others = {
            role: settler.episodes(survey)
            if role == "episode"
            else settler.numbers(survey, wanted.get(role, "a number")).read
            for (role, _), survey in surveys.items()
            if role not in ("obs", "act")
        }
        self._combinations = np.empty(0, int)
        choices, self.actions = self._action_space(bounds)
        labels = {name: one.labels for name, one in self._obs.items() if one.labels is not None}
        is_fine = any(map(_needs_float64, self._obs.values()))
        self.schema = Schema(roles, labels, choices, "float64" if is_fine else "float32")
        self.notes = settler.notes
        self.dtype = np.dtype(
            [
                ("row", int),
                *((role, float) for role in self._others),
                ("numbers", self.schema.dtype, (len(self.schema.numeric),)),
                ("categories", np.int32, (len(labels),)),
                ("act", self.actions.dtype, self.actions.shape or ()),
            ]
        )

    def chunks(self) -> Iterator[tuple[np.ndarray, pa.Array]]:
        """Records, and the names of their episodes."""
        roles, schema = self.sources.roles, self.schema
        for chunk in self.sources.chunks():
            records = np.empty(len(chunk.rows), self.dtype)
            records["row"] = chunk.rows
            for role, read in self._others.items():
                records[role] = read(chunk.cells[getattr(roles, role)])
            for field, names in (("numbers", schema.numeric), ("categories", schema.labels)):
                for place, name in enumerate(names):
                    records[field][:, place] = self._obs[name].read(chunk.cells[name])
            records["act"] = (
                self._quantities(chunk) if schema.choices is None else self._codes(chunk)
            )
            self._check(chunk, records)
            ids = chunk.cells[roles.episode] if roles.episode else pa.repeat("", len(records))
            yield records, ids.cast(pa.string())

    def _survey(self, numbers: dict[str, Any]) -> dict[tuple[str, str], Survey]:
        roles = self.sources.roles
        readings = {"reward": numbers | TRUTHS, "terminated": numbers | TRUTHS}
        readings |= {"propensity": numbers, "time": numbers | DATES, "episode": numbers | DATES}
        surveys = {
            (role, name): Survey(name, numbers | TRUTHS | DATES, counts=True)
            for role in ("obs", "act")
            for name in getattr(roles, role)
        }
        for role, ways in readings.items():
            if name := getattr(roles, role):
                surveys[role, name] = Survey(name, ways, counts=False)
        for rows, cells in self.sources.chunks():
            self.count += len(rows)
            guards.require_at_most(self.count, guards.MAX_ROWS, "rows")
            for survey in surveys.values():
                survey.add(rows, cells[survey.name])
            gaps = [(one.empty, one.name) for one in surveys.values() if one.empty is not None]
            for row, name in sorted(gaps):
                raise UsageError(
                    f"{self.sources.where(row)}, column {name!r}: the cell is empty. Fill it in, "
                    "or delete " + ("its episode" if roles.episode else "the row")
                )
        if not self.count:
            raise UsageError("it has no rows below its header")
        return surveys

    def _action_space(self, bounds: Sequence[float]) -> tuple[Any, spaces.Space[Any]]:
        columns = self._act.values()
        labelled = {name: one.labels for name, one in self._act.items() if one.labels is not None}
        if not labelled:
            if stated := box_of(bounds, (len(columns),)):
                return None, stated
            low, high = np.array([(one.low, one.high) for one in columns], np.float32).T
            return None, spaces.Box(low, high)
        if len(labelled) < len(columns):
            raise UsageError(
                f"the action mixes categories, in {min(labelled)!r}, with quantities. Add "
                "--discrete to choose among the combinations in the table"
            )
        if len(bounds):
            raise UsageError(
                f"--action-bounds is for quantities, but {min(labelled)!r} has choices"
            )
        sizes = list(map(len, labelled.values()))
        guards.require_at_most(math.prod(sizes), 2**62, "possible actions")
        self._combinations = np.arange(sizes[0] if len(sizes) == 1 else 0)
        for chunk in self.sources.chunks() if len(sizes) > 1 else ():
            self._combinations = np.union1d(self._combinations, self._combined(chunk))
            guards.require_at_most(len(self._combinations), MOST_LABELS, "different actions")
        codes = np.transpose(np.unravel_index(self._combinations, sizes))
        choices = [[labels[k] for labels, k in zip(labelled.values(), row)] for row in codes]
        return choices, spaces.Discrete(len(choices))

    def _combined(self, chunk: Chunk) -> np.ndarray:
        codes = [column.read(chunk.cells[name]) for name, column in self._act.items()]
        return np.ravel_multi_index(codes, [len(one.labels or ()) for one in self._act.values()])

    def _codes(self, chunk: Chunk) -> np.ndarray:
        return self._combinations.searchsorted(self._combined(chunk))

    def _quantities(self, chunk: Chunk) -> np.ndarray:
        return np.stack([one.read(chunk.cells[name]) for name, one in self._act.items()], 1)

    def _check(self, chunk: Chunk, records: np.ndarray) -> None:
        roles, space = self.sources.roles, self.actions

        def require(holds: np.ndarray, name: str, cause: str) -> None:
            if not holds.all():
                at = int(holds.argmin())
                place = f"{self.sources.where(chunk.rows[at])}, column {name!r}"
                raise UsageError(f"{place}: {chunk.cells[name][at].as_py()!r} {cause}")

        if roles.terminated:
            is_flag = np.isin(records["terminated"], (0, 1))
            require(is_flag, roles.terminated, "is not true or false")
        if roles.propensity:
            chance, is_box = records["propensity"], isinstance(space, spaces.Box)
            kind = "a density above 0" if is_box else "a probability above 0 and at most 1"
            require((chance > 0) & (is_box | (chance <= 1)), roles.propensity, f"is not {kind}")
        if isinstance(space, spaces.Box):
            is_within = (records["act"] >= space.low) & (records["act"] <= space.high)
            for name, holds in zip(roles.act, is_within.T):
                require(holds, name, "lies outside --action-bounds")


def _needs_float64(column: Column) -> bool:
    size, spread = max(abs(column.low), abs(column.high)), column.high - column.low
    return bool(size > _FLOAT32.max or size * _FLOAT32.eps > _PRECISION * spread > 0)
