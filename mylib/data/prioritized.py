"""Replay buffers that draw rows by priority."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor

from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import tree
from mylib.data.batch import Batch
from mylib.data.buffer.replay import ReplayBuffer, VectorReplayBuffer
from mylib.data.store.priorities import Priorities


@stock
class PrioritizedReplayBuffer(ReplayBuffer, loads="prioritized plain"):
    """Draws rows in proportion to priority ** alpha. A new row gets the highest priority so far.

    What is read has a `weight` for each row, by which a loss can undo that bias. Other options
    are those of `ReplayBuffer`.

    Args:
        alpha: 0 draws uniformly.
        beta: from 0, for equal weights, to 1, for weights that undo all of the bias.
        weight_norm: divide the weights of a batch by the largest of them.

    Examples:
        >>> buffer = PrioritizedReplayBuffer(size=10, alpha=1.0, beta=0.4)
        >>> for t in range(2):
        ...     _ = buffer.add(Batch(obs=t, act=0, rew=0, terminated=True, truncated=False))
        >>> buffer.update_weight(index=[0, 1], new_weight=[0.0, 5.0])
        >>> buffer.sample(3)[0].obs
        array([1, 1, 1])
    """

    __module__ = "mylib.data"
    _has_priorities = True

    def __init__(
        self, size: int, alpha: float, beta: float, weight_norm: bool = True, **kwargs: Any
    ) -> None:
        ReplayBuffer.__init__(self, size, **kwargs)
        self.row_store.priorities = Priorities(self.row_store.data, alpha, beta, weight_norm)

    def __getitem__(self, index: Any) -> Batch:
        store, own = self.row_store, self._priorities
        if (weights := own.weights_quickly(index, own.weight_norm)) is None:  # which checks it too
            weights = own.batch_weights(index := self._checked_index(index))
        batch = store.read(index, store.keys())
        vars(batch)["weight"] = np.asarray(weights)
        return batch

    def read_fields(self, indices: np.ndarray, keys: Iterable[str]) -> Batch:
        batch = super().read_fields(indices, keys)
        if "weight" in keys:
            batch.weight = self._priorities.batch_weights(indices)
        return batch

    def init_weight(self, index: Any) -> None:
        """Give these rows the highest priority so far, as new ones get."""
        self._priorities.admit(self._checked_index(index).ravel().astype(np.int64))

    def get_weight(self, index: Any) -> np.ndarray:
        """The importance weights of these rows, before `weight_norm`."""
        own = self._priorities
        quick = own.weights_quickly(index, normalizes=False)
        return own.weights(self._checked_index(index), normalizes=False) if quick is None else quick

    def update_weight(self, index: Any, new_weight: Any) -> None:
        """Make the size of each error in `new_weight` its row's priority."""
        errors = (tree.as_array if isinstance(new_weight, Tensor) else np.asarray)(new_weight)
        if errors.dtype.kind == "f" and self._priorities.assign_quickly(index, errors):
            return
        index, errors = self._checked_index(index).ravel().astype(np.int64), errors.ravel()
        if errors.dtype.kind not in "biuf" or len(errors) not in (1, len(index)):
            raise UsageError(
                f"expected a real priority for each of {len(index)} rows, "
                f"got {len(errors)} of type {errors.dtype}"
            )
        if len(index):
            errors = errors if len(errors) == len(index) else errors.repeat(len(index))
            self._priorities.assign(index, errors)

    def set_beta(self, beta: float) -> None:
        self._priorities.set_beta(beta)

    def _draw(self, count: int) -> np.ndarray:
        return self._priorities.draw(count, self.row_store.rng)

    @property
    def _priorities(self) -> Priorities:
        assert self.row_store.priorities
        return self.row_store.priorities

    def _checked_index(self, index: Any) -> np.ndarray:
        return index if self._priorities.holds(index) else super()._checked_index(index)

    def _without_priorities(self) -> type[ReplayBuffer]:
        return VectorReplayBuffer if isinstance(self, VectorReplayBuffer) else ReplayBuffer


class PrioritizedVectorReplayBuffer(
    PrioritizedReplayBuffer, VectorReplayBuffer, loads="prioritized vector"
):
    """`VectorReplayBuffer` with the priorities of `PrioritizedReplayBuffer`, over all its rows."""

    __module__ = "mylib.data"

    def __init__(
        self,
        total_size: int,
        buffer_num: int,
        alpha: float,
        beta: float,
        weight_norm: bool = True,
        **kwargs: Any,
    ) -> None:
        VectorReplayBuffer.__init__(self, total_size, buffer_num, **kwargs)
        self.row_store.priorities = Priorities(self.row_store.data, alpha, beta, weight_norm)
