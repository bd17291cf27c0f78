"""A log's observations as vectors and, if the same ones keep recurring, as numbered states."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.data import Batch, tree
from mylib.evaluation.logs import Log

_CLIP = 6.0  # deviations
_MOST_CLASSES = 64  # of a column, that have a feature each; more of them share random ones
_MOST_STATES = 20_000
_MOST_UNIQUE = 0.05  # the share of rows whose state never recurs


class Scale:
    """Standardises rows as it would these."""

    def __init__(self, rows: np.ndarray) -> None:
        self.mean, spread = rows.mean(0, float), rows.std(0, float)
        self.spread = np.where(spread > 0, spread, 1)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self.mean) / self.spread).clip(-_CLIP, _CLIP)


class States:
    """With a clock, a state has its step's number too, and whether that is the last.

    Attributes:
        cells: [N, C], each observation's numbers in a row.
        is_category: [C].
        columns: how many of those ever change, with the clock.
        vectors: [N, F]. Numbers are standardised, and categories are one-hot.
    """

    def __init__(self, log: Log, has_clock: bool = False) -> None:
        leaves = list(_leaves(log.obs, log.observation_space))
        self._like, self._has_clock = log.obs[:1], has_clock
        self.cells = np.hstack([rows for rows, _ in leaves])
        self.is_category = np.concatenate([np.full(rows.shape[1], kind) for rows, kind in leaves])
        varies = (self.cells != self.cells[0]).any(0)
        self.columns = int(varies.sum()) + has_clock
        self._numeric = np.flatnonzero(varies & ~self.is_category)
        self._classes = {
            column: np.unique(self.cells[:, column])
            for column in np.flatnonzero(varies & self.is_category)
        }
        self._scale = Scale(self._numbers_of(self.cells, log.step, log.steps_left))
        self.vectors = self.vectors_of(self.cells, log.step, log.steps_left)

    @property
    def has_quantities(self) -> bool:
        return len(self._numeric) > 0

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """Each row's state [N], if there are few enough for a table."""
        whole = np.ascontiguousarray(self.vectors).view(f"V{self.vectors[0].nbytes}").ravel()
        _, numbers, counts = np.unique(whole, return_inverse=True, return_counts=True)
        recurs = (counts == 1).sum() <= _MOST_UNIQUE * len(numbers)
        return numbers if recurs and len(counts) <= _MOST_STATES else None

    def vectors_of(self, cells: np.ndarray, step: np.ndarray, left: np.ndarray) -> np.ndarray:
        parts = [self._scale(self._numbers_of(cells, step, left))]
        for column, classes in self._classes.items():
            parts.append(_codes(len(classes), int(column))[classes.searchsorted(cells[:, column])])
        blank = [] if self.columns else [np.zeros((len(cells), 1))]
        return np.concatenate(parts + blank, 1, dtype=np.float32)

    def observations(self, cells: np.ndarray) -> Any:
        """In the form that the log has them."""
        columns = iter(cells.T)

        def rebuilt(like: Any) -> Any:
            if (children := tree.children(like)) is not None:
                return Batch({key: rebuilt(part) for key, part in children.items()})
            like = tree.as_array(like)
            own = np.stack([next(columns) for _ in range(like.size)], 1)
            return own.reshape(len(cells), *like.shape[1:]).astype(like.dtype)

        return rebuilt(self._like)

    def _numbers_of(self, cells: np.ndarray, step: np.ndarray, left: np.ndarray) -> np.ndarray:
        clock = [step[:, None], left[:, None] == 1] if self._has_clock else []
        return np.hstack([cells[:, self._numeric], *clock])


def _leaves(obs: Any, space: spaces.Space[Any] | None) -> Iterator[tuple[np.ndarray, bool]]:
    """Each array of the observations as [N, K], and whether it holds categories."""
    if (children := tree.children(obs)) is not None:
        known = space.spaces if isinstance(space, spaces.Dict) else {}
        for key, part in children.items():
            yield from _leaves(part, known.get(key))
        return
    if (rows := tree.as_array(obs)).dtype.kind not in "biuf":
        raise UsageError("observations must be numbers or classes to be evaluated")
    is_category = isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    is_category |= rows.dtype == bool or (
        space is None and rows.ndim == 1 and rows.dtype.kind != "f"
    )
    yield rows.reshape(len(rows), -1).astype(np.promote_types(rows.dtype, np.float32)), is_category


def _codes(classes: int, seed: int) -> np.ndarray:
    if classes <= _MOST_CLASSES:
        return np.eye(classes, dtype=np.float32)
    codes = np.random.default_rng(seed).standard_normal((classes, _MOST_CLASSES), np.float32)
    return codes / _MOST_CLASSES**0.5
