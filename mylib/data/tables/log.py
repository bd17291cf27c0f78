"""A table's records, put in order and cut into episodes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mylib.core.errors import UsageError
from mylib.data.batch import Batch
from mylib.data.store.columns import LOG_PROB
from mylib.data.tables.records import Records
from mylib.data.tables.roles import Roles
from mylib.data.tables.sorting import in_order
from mylib.data.tables.sources import Sources

_Rows = tuple[np.ndarray, pa.Array]  # records, and the names of their episodes


class TableLog:
    """Logged decisions, ready to be appended to a buffer that has these `options`.

    Attributes:
        steps: the rows.
    """

    options: dict[str, Any] = {"ignore_obs_next": True}

    def __init__(
        self,
        sources: Sequence[Any],
        roles: Roles,
        action_bounds: Sequence[float] = (),
        decimal_mark: str | None = None,
        encoding: str | None = None,
    ) -> None:
        self._sources = Sources(sources, roles, encoding)
        with self._sources.named_in_errors():
            self._records = records = Records(self._sources, action_bounds, decimal_mark)
        self._roles, self.name, self.steps = records.schema.roles, self._sources.name, records.count
        self.origin, self.assumptions = records.schema.origin(records.actions), records.notes
        self._terminated = self._truncated = 0

    def chunks(self) -> Iterator[Batch]:
        """Consecutive transitions. Each row's next observation is the following row's."""
        self._terminated = self._truncated = 0
        held: _Rows | None = None  # the latest row, whose end is not yet known
        with self._sources.named_in_errors():
            for records, names in self._sorted() if self._roles.time else self._as_they_come():
                if held is not None:
                    records = np.concatenate([held[0], records])
                    names = pa.concat_arrays([held[1], names])
                held = records[-1:], names[-1:]
                if len(records) > 1:
                    yield self._transitions(records[:-1], self._is_last(records, names))
            assert held is not None
            yield self._transitions(held[0], np.ones(1, bool))

    def describe(self) -> list[str]:
        """How the columns and, once `chunks` has been through, the episodes were read."""
        schema, roles = self._records.schema, self._roles
        kinds = [f"{name} ({len(labels):,} categories)" for name, labels in schema.labels.items()]
        seen = [f"{len(schema.numeric):,} column(s) of numbers"] * bool(schema.numeric) + kinds
        if schema.choices is None:
            space: Any = self._records.actions
            ranges = (
                f"{n} from {a:g} to {b:g}" for n, a, b in zip(roles.act, space.low, space.high)
            )
            actions = f"{', '.join(ranges)}. If only the logged values exist, add --discrete"
        else:
            shown = ", ".join("/".join(map(str, one)) for one in schema.choices[:8])
            actions = f"{len(schema.choices):,} choices: {shown}" + ", …" * (
                len(schema.choices) > 8
            )
        return [f"Observations: {', '.join(seen)}.", f"Actions: {actions}.", self._describe_ends()]

    def _describe_ends(self) -> str:
        roles, count = self._roles, f"Episodes: {self._terminated + self._truncated:,}."
        if roles.terminated:
            return (
                f"{count} {self._terminated:,} end as terminated, where {roles.terminated} is "
                f"true, and {self._truncated:,} as truncated, at their last row."
            )
        if roles.episode:
            return (
                f"{count} The last row of each {roles.episode} ends it as terminated, so no "
                "reward follows. If they were only cut off, add --terminated COLUMN."
            )
        return f"{count} Each row is an episode of one step, which ends as terminated."

    def _sorted(self) -> Iterator[_Rows]:
        dtype, keys = self._records.dtype, ["episode", "name"] * bool(self._roles.episode)
        keys += ["time", "row"]

        def packed(records: np.ndarray, names: pa.Array) -> pa.Table:
            whole = [None, pa.py_buffer(records.view(np.uint8))]
            columns = {key: names if key == "name" else records[key] for key in ["name", *keys]}
            kind = pa.binary(dtype.itemsize)
            return pa.table(columns | {"whole": pa.Array.from_buffers(kind, len(records), whole)})

        for table in filter(len, in_order((packed(*one) for one in self._records.chunks()), keys)):
            whole = table["whole"].combine_chunks()
            records = np.frombuffer(
                whole.buffers()[1], dtype, len(whole), whole.offset * dtype.itemsize
            )
            yield records, table["name"].combine_chunks()

    def _as_they_come(self) -> Iterator[_Rows]:
        yield from self._records.chunks()
        if not self._roles.episode:
            return
        earlier = None
        for starts in filter(len, in_order(self._starts(), ["name", "row"])):
            names = starts["name"].combine_chunks()
            if not (is_new := _changes(names, earlier)).all():
                row, name = (starts[key][int(is_new.argmin())].as_py() for key in ("row", "name"))
                raise UsageError(
                    f"{self._sources.where(row)}, column {self._roles.episode!r}: {name!r:.80} "
                    "comes again after other episodes. Give --time COLUMN to put the rows in "
                    "order, or give each episode a name of its own"
                )
            earlier = names[-1]

    def _starts(self) -> Iterator[pa.Table]:
        """Each row at which the episode's name changes."""
        earlier = None
        for rows, cells in self._sources.chunks():
            names = cells[self._roles.episode or ""].cast(pa.string())
            yield pa.table({"name": names, "row": rows}).filter(_changes(names, earlier))
            earlier = names[-1]

    def _is_last(self, records: np.ndarray, names: pa.Array) -> np.ndarray:
        """For all but the last of these rows, whether the following row is another episode's."""
        roles = self._roles
        if not (roles.episode or roles.terminated):
            return np.ones(len(records) - 1, bool)
        is_last = _changes(names, None)[1:]
        if roles.time and (tied := ~is_last & (np.diff(records["time"]) == 0)).any():
            first, second = map(self._sources.where, records["row"][tied.argmax() :][:2])
            raise UsageError(
                f"{second}, column {roles.time!r}: {first} of the same episode has the same time, "
                "so their order is unknown. Delete a repeated row, or give a finer time"
            )
        return is_last

    def _transitions(self, records: np.ndarray, is_last: np.ndarray) -> Batch:
        roles = self._roles
        terminated = records["terminated"] == 1 if roles.terminated else is_last
        truncated = is_last & ~terminated
        self._terminated += int(terminated.sum())
        self._truncated += int(truncated.sum())
        obs = self._records.schema.observations(records["numbers"], records["categories"])
        rows = Batch(obs=obs, act=records["act"], rew=records["reward"])
        rows.update(terminated=terminated, truncated=truncated)
        if roles.propensity:
            rows[LOG_PROB] = np.log(records["propensity"])
        return rows


def _changes(names: pa.Array, earlier: pa.Scalar | None) -> np.ndarray:
    """Whether each name differs from the one before it."""
    later = pc.not_equal(names[1:], names[:-1]).to_numpy(zero_copy_only=False)
    return np.r_[earlier is None or names[0].as_py() != earlier.as_py(), later]
