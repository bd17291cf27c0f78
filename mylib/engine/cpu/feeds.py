"""Where each turn of a tape gets its transitions: from a buffer's own arrays, or from a copy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mylib.core.errors import NonFiniteError, UsageError
from mylib.core.overrides import first_override
from mylib.data import PrioritizedReplayBuffer, ReplayBuffer, tree
from mylib.data.store.kernels import priorities as by_priority
from mylib.data.store.store import Store
from mylib.data.transitions import Reads, Transitions
from mylib.engine.cpu.frames import InRings
from mylib.engine.cpu.inputs import Observations, table
from mylib.engine.cpu.kernels import batches
from mylib.engine.cpu.staged import Staged
from mylib.engine.cpu.steps.parts import Sample
from mylib.engine.cpu.tape import MOST_TURNS, Tape
from mylib.engine.cpu.watch import Declined

_FIELDS = ("obs", "obs_next", "act", "rew", "done", "terminated")
_READING = (
    "sample",
    "sample_indices",
    "_draw",
    "__getitem__",
    "read_fields",
    "future_rows",
    "transitions",
)
_WEIGHING = (*_READING, "update_weight")
_COLUMNS = ("rew", "terminated")  # which a subclass could make properties
_NOT_PLAIN = (*_COLUMNS, "update_weight")


def is_plain(buffer: Any, takes_frames: bool) -> bool:
    """Whether rows are drawn and weighed as the library does it, and can be read in place."""
    if not isinstance(buffer, ReplayBuffer) or buffer.changes_draws:
        return False
    store, is_prioritized = buffer.row_store, isinstance(buffer, PrioritizedReplayBuffer)
    methods, others = (_WEIGHING, _COLUMNS) if is_prioritized else (_READING, _NOT_PLAIN)
    if first_override(buffer, None, methods) or is_prioritized != bool(store.priorities):
        return False
    has_own = any(hasattr(type(buffer), name) or name in vars(buffer) for name in others)
    if has_own or store.relabel or store.selection or store.source:
        return False
    if (data := store.data).stack_num > 1 and data.ignore_obs_next:
        return takes_frames and not (is_prioritized and data.may_lack_next)
    return data.stack_num == 1 and not data.ignore_obs_next


def arrays_of(store: Store) -> list[Any]:
    """All that a `StoredFeed` holds on to. It is stale once any of them is replaced."""
    found = [store, store.rings, store.priorities.masses if store.priorities else None]
    for name in _FIELDS:
        column = store.columns.get(name)
        found += [leaf for _, leaf in tree.leaves(column)] if type(column) is dict else [column]
    if store.data.stack_num > 1:
        found += [array for side in store.data.side_columns.values() for array in side.arrays()]
    return found


class StoredFeed:
    """Draws the rows that the buffer itself would, and gives them their new priorities."""

    def __init__(self, tape: Tape, buffer: ReplayBuffer, reads: Reads) -> None:
        self._tape, self._store, self._reads = tape, buffer.row_store, reads
        self._buffer, self._rows = buffer, np.zeros(tape.size, np.int64)
        self._is_stacked = self._store.data.stack_num > 1

    def record(self, has_mask: bool, spoiled: Callable[[], Exception]) -> Sample:
        tape, rows, store, rings = self._tape, self._rows, self._store, self._store.rings
        columns = {name: store.columns.get(name) for name in _FIELDS}
        for _, leaf in tree.leaves(
            columns | {"obs_next": columns["obs"]} if self._is_stacked else columns
        ):
            if np.shape(leaf)[:1] != (store.data.size,):
                raise Declined("the buffer lacks a field")
        rew, done, terminated = (table(columns[name], 1, ()).ravel() for name in _FIELDS[3:])
        share, last, terms = tape.share, np.zeros_like(rows), tape.kept(3)
        if own := store.priorities:
            self._draws = np.zeros((MOST_TURNS, len(own.tree.starts), tape.size))
            shares, weights, share = np.zeros_like(self._draws[0]), np.zeros(tape.size), tape.row()
            tape.call(
                batches.this_turns, self._draws.reshape(MOST_TURNS, -1), tape.clock, shares.ravel()
            )
            tree_ = own.tree
            tape.call(
                by_priority.draw, tree_.sums, tree_.starts, shares, tree_.room, rows, halt=_broken
            )
            tape.call(
                by_priority.weigh,
                own.masses,
                own.numbers,
                rows,
                int(own.weight_norm),
                weights,
                halt=_broken,
            )
            tape.call(batches.shares_of, weights, share)
        elif self._is_stacked:
            self._draws = np.zeros((MOST_TURNS, tape.size), np.int64)
            tape.call(batches.this_turns, self._draws, tape.clock, rows)
        else:
            self._draws = np.zeros((MOST_TURNS, tape.size), np.int64)
            kernel, cursor = batches.nth_rows, rings.cursor
            tape.call(
                kernel,
                self._draws,
                tape.clock,
                cursor,
                rings.length,
                rings.capacity,
                rows,
                halt=_broken,
            )
        n_step, gamma = int(self._reads.n_step), float(self._reads.gamma)
        stored = [rings.cursor, rings.capacity, rew, done, terminated]
        tape.call(batches.look_ahead, rows, *stored, n_step, gamma, last, terms)
        if self._is_stacked:
            columns |= {key: InRings(store.data, key == "obs_next") for key in _FIELDS[:2]}
        obs = Observations(tape, columns["obs"], rows, has_mask)
        obs_next = Observations(tape, columns["obs_next"], last, has_mask)
        return Sample(obs, obs_next, columns["act"], terms, share, tape.row(), spoiled)

    def finish(self, sample: Sample) -> None:
        """Record what follows the step."""
        if own := self._store.priorities:
            errors = sample.priority[: self._tape.size]
            masses = np.zeros(len(errors))
            kernel, rows = by_priority.assign, self._rows
            self._tape.call(kernel, own.masses, own.numbers, rows, errors, masses, halt=_too_large)
            self._tape.call(by_priority.set_weights, own.tree.sums, own.tree.starts, rows, masses)

    def prepare(self, turns: int) -> None:
        rng = self._store.rng
        if self._store.priorities:
            rng.random(out=self._draws[:turns])
        elif self._is_stacked:  # a row that has lost frames is drawn again
            self._draws[:turns] = [
                self._buffer.sample_indices(self._tape.size) for _ in range(turns)
            ]
        else:
            count = turns * self._tape.size
            self._draws.ravel()[:count] = rng.integers(len(self._store), size=count)

    def latest(self) -> Transitions:
        return self._buffer.transitions(self._rows, self._reads)


class CopiedFeed:
    """Takes one batch at a time, however it was drawn."""

    def __init__(self, tape: Tape, t: Transitions) -> None:
        self._tape, self._staged, self._latest = tape, Staged(_fields_of(t), tape.size), t
        self._terms, self._share = tape.kept(3), tape.row()

    def record(self, has_mask: bool, spoiled: Callable[[], Exception]) -> Sample:
        tape, columns, rows = self._tape, self._staged.columns, np.arange(self._tape.size)
        table(columns["reward"], 1, ())
        obs, obs_next = (Observations(tape, columns[key], rows, has_mask) for key in _FIELDS[:2])
        return Sample(obs, obs_next, columns["act"], self._terms, self._share, tape.row(), spoiled)

    def finish(self, sample: Sample) -> None:
        """Whoever drew the rows passes their priorities on."""

    def fits(self, t: Transitions) -> bool:
        """Copies the rows too."""
        self._latest = t
        return self._staged.take(_fields_of(t))

    def prepare(self, turns: int) -> None:
        t, size = self._latest, self._tape.size
        assert t.lookahead is not None
        goes_on = ~t.next_extras["terminated"]
        self._terms[:, :size] = t.lookahead.reward, t.lookahead.discount, goes_on
        self._share[:size] = (1 if t.weight is None else t.weight) / size

    def latest(self) -> Transitions:
        return self._latest


def _fields_of(t: Transitions) -> dict[str, Any]:
    assert t.lookahead is not None
    return {"obs": t.obs, "obs_next": t.obs_next, "act": t.act, "reward": t.lookahead.reward}


def _broken() -> Exception:
    return UsageError("the buffer is damaged: its record of which rows it holds is impossible")


def _too_large() -> Exception:
    return NonFiniteError("a row's new priority is not a finite float32; no priority was changed")
