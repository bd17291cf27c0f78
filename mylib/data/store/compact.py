"""The rows of a buffer: how they are written once and read back whole."""

import copy
from typing import Any

import numpy as np

from mylib.core.resources import require_memory
from mylib.data import tree
from mylib.data.store import columns
from mylib.data.store.rings import Rings
from mylib.data.store.sparse import SparseColumn

#: A field that is not stored. It has `obs` as a stack, for rows whose history is not coming.
WHOLE_STACK = "_whole_stack"

OPTIONS = ("stack_num", "ignore_obs_next", "save_only_last_obs", "sample_avail")
_BOOKKEEPING_BYTES = 9  # per row: two slots and a flag


class RingColumns:
    """Columns in rings, with whatever the memory-saving options would lose kept on the side.

    With `ignore_obs_next`, a next observation is kept only until a following row repeats it.
    With `save_only_last_obs`, the older frames of an episode's first observation are kept only
    if they are not its last frame repeated.
    """

    def __init__(
        self,
        count: int,
        capacity: int,
        stack_num: int = 1,
        ignore_obs_next: bool = False,
        save_only_last_obs: bool = False,
        sample_avail: bool = False,
    ) -> None:
        self.size = count * capacity
        require_memory(
            self.size * _BOOKKEEPING_BYTES, f"Even empty, a buffer of {self.size:,} rows"
        )
        self.stack_num, self.ignore_obs_next = int(stack_num), bool(ignore_obs_next)
        self.save_only_last_obs, self.sample_avail = bool(save_only_last_obs), bool(sample_avail)
        self.options: dict[str, Any] = {name: getattr(self, name) for name in OPTIONS}
        self.is_compact = self.ignore_obs_next or self.save_only_last_obs or self.stack_num > 1
        self.rings = Rings(count, capacity)
        self.columns: dict[str, Any] = {"done": np.zeros(self.size, bool)}
        self._next_obs = SparseColumn(self.size, "obs_next")
        self._lead_in = SparseColumn(self.size, "obs")
        self.may_lack_next = False  # while it is not set, nobody need ask `lacks_next`

    @property
    def done(self) -> np.ndarray:
        return self.columns["done"]

    @property
    def has_next_obs(self) -> bool:
        """Whether `read` can give next observations from elsewhere than their own column."""
        return self.ignore_obs_next and "obs" in self.columns

    @property
    def side_columns(self) -> dict[str, SparseColumn]:
        return {"obs_next": self._next_obs, "lead_in": self._lead_in}

    def write(self, rings: np.ndarray, rows: dict[str, Any]) -> np.ndarray:
        """Append an equal number of `rows` to each of `rings`, or raise and change nothing."""
        upcoming = self.rings.upcoming(rings, len(rows["done"]) // len(rings))
        if self.is_compact:
            return self._write_compactly(rings, rows, upcoming)
        rows = {key: value for key, value in rows.items() if key != WHOLE_STACK}
        return self._commit(rings, rows, upcoming, self._fitted(rows))

    def breaks_off(self, row: dict[str, Any]) -> bool:
        """Whether one more row of the first ring would not continue that ring's open episode."""
        newest = (int(self.rings.cursor[0]) - 1) % self.rings.capacity
        if "obs_next" not in row or not self.rings.length[0] or self.done[newest]:
            return False
        obs, at = row["obs"], np.array([newest])
        if self.save_only_last_obs:
            shapes = tree.row_shapes(obs)
            if shapes != tree.row_shapes(row["obs_next"]) or not all(shapes.values()):
                return False
            obs = tree.take(obs, np.s_[:, -1])
        if self.ignore_obs_next:
            promised = self._next_obs.read(at) if self._next_obs.has(at)[0] else None
        else:
            promised = (
                tree.take(self.columns["obs_next"], at) if "obs_next" in self.columns else None
            )
        return promised is not None and not columns.rows_equal(promised, obs, 1)[0]

    def write_after_break(self, row: dict[str, Any]) -> np.ndarray:
        """`write` to the first ring, whose open episode is truncated if that succeeds."""
        newest = self.rings.newest()[0]
        self.columns["truncated"][newest] = self.done[newest] = True
        try:
            return self.write(np.zeros(1, int), row)
        except (ValueError, MemoryError):
            self.columns["truncated"][newest] = self.done[newest] = False
            raise

    def clear(self) -> None:
        self.rings.clear()
        self._next_obs.drop(slice(None))
        self._lead_in.drop(slice(None))

    def read(self, index: np.ndarray, key: str, stack_num: int) -> Any:
        """A field of the rows `index` [B]: [B, ...], or [B, stack_num, ...] oldest first."""
        is_next = key == "obs_next"
        if stack_num == 1 and not (is_next and self.ignore_obs_next):
            return tree.take(self.columns[key], index)
        if key not in self.columns and not (is_next and self.ignore_obs_next):
            raise KeyError(key)
        behind = self.rings.behind(index, stack_num - 1, self.done)
        back = np.arange(stack_num - 1, -1, -1)[None]  # how many steps back each frame lies
        if is_next:
            known, has_next = self._next_sources(index)
            back = back - has_next[:, None]
        rows = self.rings.shift(index[:, None], -np.minimum(back, behind[:, None]))
        frames = tree.take(self.columns["obs" if is_next else key], rows.ravel())
        if (is_next or key == "obs") and not self._lead_in.is_empty():
            frames = self._with_lead_in(frames, index, behind, back)
        if is_next and np.count_nonzero(known):
            source = index[known]
            newest = (
                self._next_obs.read(source)
                if self.ignore_obs_next
                else tree.take(self.columns[key], source)
            )
            last = np.flatnonzero(known) * stack_num + stack_num - 1
            frames = columns.put(frames, last, newest, rows.size, key)
        if stack_num == 1:
            return frames
        return tree.map_leaves(lambda leaf: leaf.reshape(*rows.shape, *leaf.shape[1:]), frames)

    def stacked_rows(self, index: np.ndarray, stack_num: int) -> np.ndarray:
        """The rows [B, stack_num] that `read` stacks."""
        behind = self.rings.behind(index, stack_num - 1, self.done)[:, None]
        return self.rings.shift(index[:, None], -np.minimum(np.arange(stack_num)[::-1], behind))

    def has_history(self, index: np.ndarray, full_stack: bool) -> np.ndarray:
        """Which rows still have every frame of their stack: without padding, if `full_stack`."""
        if not full_stack and self.rings.rank(index).min(initial=self.size) >= self.stack_num - 1:
            return np.ones(len(index), bool)
        behind = self.rings.behind(index, self.stack_num - 1, self.done)
        complete = behind == self.stack_num - 1
        if full_stack:
            return complete
        beheaded = self.rings.beheaded[index // self.rings.capacity]
        return complete | ~(beheaded & (behind == self.rings.rank(index)))

    def lacks_next(self, index: np.ndarray) -> np.ndarray:
        """Which rows were to borrow a following row's observation, but are cut off without one."""
        if not (self.ignore_obs_next and len(index)):
            return np.zeros(len(index), bool)
        return ~(self._next_sources(index)[1] | self.columns["terminated"][index])

    def lacks_history(self) -> bool:
        """Whether some episode's earliest frames are in none of its rows."""
        return bool(self.rings.beheaded.any() or not self._lead_in.is_empty())

    def doubled(self) -> "RingColumns":
        """A copy with twice the room in each ring."""
        old = self.rings
        require_memory(2 * self.size * columns.row_bytes(self.columns), "Doubling the buffer")
        new = RingColumns(old.count, 2 * old.capacity, **self.options)

        def moved(index: np.ndarray) -> np.ndarray:
            return new.rings.first_row[index // old.capacity] + old.rank(index)

        rows, state = old.stored(), self.snapshot()
        state["rings"]["cursor"] = old.length
        state["columns"] = tree.map_leaves(lambda x: tree.blank_like(x, new.size), self.columns)
        columns.assign(state["columns"], moved(rows), tree.take(self.columns, rows))
        for name in ("next_obs", "lead_in"):
            state[name]["index"] = moved(state[name]["index"])
        new.restore(state)
        return new

    def of_ring(self, ring: int) -> "RingColumns":
        """That ring alone, in the same memory."""
        part, capacity = copy.copy(self), self.rings.capacity
        rows = slice(ring * capacity, (ring + 1) * capacity)
        part.size, part.rings = capacity, Rings(1, capacity)
        vars(part.rings).update({k: x[ring : ring + 1] for k, x in self.rings.snapshot().items()})
        part.columns = tree.map_leaves(lambda column: column[rows], self.columns)
        vars(part).update(_next_obs=self._next_obs.part(rows), _lead_in=self._lead_in.part(rows))
        return part

    def snapshot(self) -> dict[str, Any]:
        return {
            "rings": self.rings.snapshot(),
            "columns": self.columns,
            "next_obs": self._next_obs.snapshot(),
            "lead_in": self._lead_in.snapshot(),
            "may_lack_next": self.may_lack_next,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.rings.restore(state["rings"])
        self.columns = state["columns"]
        self._next_obs.restore(state["next_obs"])
        self._lead_in.restore(state["lead_in"])
        self.may_lack_next = state.get("may_lack_next", False)  # which the first release left out

    def _fitted(self, rows: dict[str, Any]) -> dict[str, Any]:
        if "obs" not in self.columns:
            require_memory(self.size * columns.row_bytes(rows), f"A buffer of {self.size:,} rows")
        return columns.fit(self.columns, rows, self.size, ())

    def _commit(
        self, rings: np.ndarray, rows: dict[str, Any], upcoming: np.ndarray, fitted: dict[str, Any]
    ) -> np.ndarray:
        """The part of a write that cannot fail."""
        index = upcoming[:, 1:]
        self.rings.claim(rings, index, self.done)
        self.columns = fitted
        columns.assign(fitted, index := index.ravel(), rows)
        if columns.LOG_PROB in fitted and columns.LOG_PROB not in rows:
            fitted[columns.LOG_PROB][index] = np.nan
        return index

    def _write_compactly(
        self, rings: np.ndarray, rows: dict[str, Any], upcoming: np.ndarray
    ) -> np.ndarray:
        count = len(rows["done"])
        ended_before = (self.rings.length[rings] == 0) | self.done[upcoming[:, 0]]
        done = rows["done"].reshape(len(rings), -1)
        opens_episode = np.concatenate([ended_before[:, None], done[:, :-1]], axis=1).ravel()

        rows, lead_in_rows, lead_in = self._compact(rows, opens_episode)
        obs_next = rows.get("obs_next")
        if self.ignore_obs_next:
            rows.pop("obs_next", None)
        fitted = self._fitted(rows)
        if obs_next is not None and (self.ignore_obs_next or self.stack_num > 1):
            # It will be read into one array with `obs`.
            columns.fit(rows["obs"], obs_next, count, ("obs_next",))
        if self.ignore_obs_next and obs_next is not None:
            self._next_obs.reserve(obs_next, count)
        if len(lead_in_rows):
            self._lead_in.reserve(lead_in, len(lead_in_rows))

        index = self._commit(rings, rows, upcoming, fitted)
        self._lead_in.drop(index)
        if len(lead_in_rows):
            self._lead_in.write(index[lead_in_rows], lead_in)
        if self.ignore_obs_next:
            self._next_obs.drop(index)
            if obs_next is None:
                self.may_lack_next = True
            else:
                self._next_obs.write(index, obs_next)
            linked = ~opens_episode & (self.rings.rank(index) > 0)
            self._drop_repeated(upcoming[:, :-1].ravel(), rows["obs"], linked)
        return index

    def _compact(
        self, rows: dict[str, Any], opens_episode: np.ndarray
    ) -> tuple[dict[str, Any], np.ndarray, Any]:
        """The rows as stored, then which of them need a lead-in, and those lead-ins."""
        rows, needs_lead_in, lead_in = dict(rows), np.empty(0, int), None
        stacks = rows.pop(WHOLE_STACK, {})
        if self.save_only_last_obs:
            stacks = rows["obs"]
            for key in rows.keys() & {"obs", "obs_next"}:
                for path, leaf in tree.leaves(rows[key], (key,)):
                    if leaf.ndim < 2:
                        raise ValueError(f"save_only_last_obs needs {'.'.join(path)} to be a stack")
                rows[key] = tree.take(rows[key], np.s_[:, -1])
        depths = {leaf.shape[1] for _, leaf in tree.leaves(stacks)}
        if self.stack_num > 1 and depths == {self.stack_num} and opens_episode.any():
            first = np.flatnonzero(opens_episode)
            older = tree.take(stacks, np.s_[first, :-1])
            newer = tree.take(stacks, np.s_[first, 1:])
            unpadded = ~columns.rows_equal(older, newer, len(first))
            needs_lead_in, lead_in = first[unpadded], tree.take(older, unpadded)
        return rows, needs_lead_in, lead_in

    def _drop_repeated(self, previous: np.ndarray, obs: Any, linked: np.ndarray) -> None:
        """Forget the next observations of rows `previous` that their successors' `obs` repeat."""
        linked = linked & self._next_obs.has(previous)
        if linked.any():
            rows = previous[linked]
            same = columns.rows_equal(self._next_obs.read(rows), tree.take(obs, linked), len(rows))
            self._next_obs.drop(rows[same])

    def _next_sources(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which rows store their next observation, and which have one at all."""
        if not self.ignore_obs_next:
            return np.ones(len(index), bool), np.ones(len(index), bool)
        known = self._next_obs.has(index)
        return known, known | (self.rings.ahead(index, 1, self.done) > 0)

    def _with_lead_in(
        self, frames: Any, index: np.ndarray, behind: np.ndarray, back: np.ndarray
    ) -> Any:
        """Replace the padding in flattened stacks with the real frames, where they were kept."""
        first = self.rings.shift(index, -behind)
        before_first = (back - behind[:, None]) * self._lead_in.has(first)[:, None]
        row, slot = np.nonzero(before_first > 0)
        if not len(row):
            return frames
        position = np.maximum(self.stack_num - 1 - before_first[row, slot], 0)
        kept = tree.take(self._lead_in.read(first[row]), (np.arange(len(row)), position))
        flat = row * before_first.shape[1] + slot
        return columns.put(frames, flat, kept, before_first.size, "obs")
