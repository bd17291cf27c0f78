"""From columns of observations to the matrix that a network's first layer takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from mylib.core.errors import UsageError
from mylib.engine.cpu.frames import Frames, patches
from mylib.engine.cpu.kernels import batches
from mylib.engine.cpu.kernels.calling import Array
from mylib.engine.cpu.tape import Tape
from mylib.engine.cpu.watch import Declined, Watch
from mylib.net.moments import CLIP, TINY, Moments

Path = tuple[str | int, ...]
_DTYPES = {np.dtype(name) for name in "? i1 u1 i2 i4 i8 f4 f8".split()}  # noqa: SIM905


class Numbers(NamedTuple):
    path: Path
    width: int
    shape: tuple[int, ...] | None = None  # if an encoder insists on one


class Classes(NamedTuple):
    path: Path
    width: int
    shape: tuple[int, ...]
    start: tuple[int, ...]
    counts: tuple[int, ...]


class Joined(NamedTuple):
    parts: tuple["Input", ...]
    width: int


@dataclass(frozen=True, eq=False)
class Scaled:
    inner: "Input"
    width: int
    mean: Array
    std: Array


class Scores(NamedTuple):
    """The statistics of one leaf."""

    mean: Array
    var: Array
    eps: float
    clip: float


@dataclass(frozen=True, eq=False)
class Normalized:
    """Numbers with statistics of their own."""

    path: Path
    width: int
    shape: tuple[int, ...]
    scores: Scores


Input = Numbers | Classes | Joined | Scaled | Normalized


@dataclass
class Observations:
    """The `rows` of some `columns`, which are an array or nested dicts of arrays."""

    tape: Tape
    columns: Any
    rows: Array
    has_mask: bool  # whether the keys "obs" and "mask" have their meaning
    scores: Mapping[Path, Scores] = field(default_factory=dict)
    count: Array | None = None  # [1], how many of the rows matter, if not all do
    _read: dict[Input | Frames, Any] = field(default_factory=dict)

    @property
    def is_masked(self) -> bool:
        return self.has_mask and isinstance(self.columns, dict) and "mask" in self.columns

    def features(self, wanted: Input | Frames) -> Any:
        """A matrix or, of frames, their patches. Networks that take the same input share it."""
        if wanted in self._read:
            return self._read[wanted]
        if isinstance(wanted, Frames):
            if self.scores:
                raise Declined("its frames are normalised")
            count = np.array([self.tape.size]) if self.count is None else self.count
            self._read[wanted] = patches(self.tape, wanted, self._leaf(()), self.rows, count)
        else:
            self._read[wanted] = self.tape.kept(wanted.width)
            self._fill(wanted, self._read[wanted])
        return self._read[wanted]

    def mask(self, count: int, matters: Array) -> Array:
        """[count, B]. It must allow some action for each sample that `matters`."""
        mask, tape = self.tape.kept(count), self.tape
        mask[:] = 1
        if self.is_masked:
            tape.call(batches.gather, table(self.columns["mask"], count, (count,)), self.rows, mask)
            self.require_legal(mask, matters)
        return mask

    def require_legal(self, mask: Array, matters: Array) -> None:
        self.tape.call(batches.halt_if_none_legal, mask, matters, halt=_none_legal)

    def _fill(self, wanted: Input, out: Array) -> None:
        tape = self.tape
        if isinstance(wanted, Joined):
            ends = np.cumsum([part.width for part in wanted.parts])
            for part, end in zip(wanted.parts, ends):
                self._fill(part, out[end - part.width : end])
        elif isinstance(wanted, Scaled):
            self._fill(wanted.inner, out)
            tape.call(batches.standardize, out, wanted.mean, wanted.std, tape.size)
        elif isinstance(wanted, Classes):
            column = table(self._leaf(wanted.path), len(wanted.counts), wanted.shape)
            start, counts = np.array(wanted.start), np.array(wanted.counts)
            classes = tape.kept(len(counts), np.int64)
            tape.call(
                batches.gather_classes, column, self.rows, start, counts, classes, halt=_outside
            )
            tape.call(batches.one_hot, classes, counts, tape.size, out)
        else:
            column = table(self._leaf(wanted.path), wanted.width, wanted.shape)
            scores = self.scores.get(wanted.path)
            if isinstance(wanted, Normalized):
                if scores is not None:
                    raise Declined("the observations are standardised twice")
                scores = wanted.scores
            if scores is None:
                return tape.call(batches.gather, column, self.rows, out)
            if len(scores.mean) != wanted.width:
                raise Declined("the observations do not fit their statistics")
            tape.call(batches.gather_scores, column, self.rows, *scores, out)

    def _leaf(self, path: Path) -> Any:
        node = self.columns
        if self.has_mask and isinstance(node, dict):
            node = node.get("obs", node)
        for key in path:
            node = node.get(key) if isinstance(node, dict) else None
        return node


def scores_of(watch: Watch, moments: Any) -> Scores:
    watch.module(moments, Moments)
    mean, var = (watch.array(part, torch.float64).ravel() for part in (moments.mean, moments.var))
    return Scores(mean, var, TINY, CLIP)


def table(column: Any, width: int, shape: tuple[int, ...] | None = None) -> Array:
    """A column as [rows, width], without a copy."""
    if type(column) is not np.ndarray or column.dtype not in _DTYPES:
        raise Declined("a field of the rows is not an array of plain numbers")
    fits = column.size == len(column) * width and shape in (None, column.shape[1:])
    if not (fits and column.flags.c_contiguous):
        raise Declined(f"a field of the rows has the shape {column.shape[1:]}")
    return column.reshape(len(column), width)


def actions(tape: Tape, column: Any, rows: Array, counts: list[int]) -> Array:
    """Stored choices [parts, B], each of which is checked to be below its count."""

    def outside() -> Exception:
        return IndexError(f"a stored action is not among the network's {counts}")

    act, start = tape.kept(len(counts), np.int64), np.zeros(len(counts), np.int64)
    column = table(column, len(counts))
    tape.call(batches.gather_classes, column, rows, start, np.array(counts), act, halt=outside)
    return act


def numbers(tape: Tape, column: Any, rows: Array, width: int) -> Array:
    tape.call(batches.gather, table(column, width), rows, out := tape.kept(width))
    return out


def _none_legal() -> Exception:
    return UsageError("the action mask allows no action in a state that is not terminal")


def _outside() -> Exception:
    return UsageError("an observation lies outside the discrete space that its env declares")
