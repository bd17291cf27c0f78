"""Replay buffers that draw rows by priority."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor

from mylib.core.errors import UsageError
from mylib.data import tree
from mylib.data.batch import Batch
from mylib.data.buffer.replay import ReplayBuffer, VectorReplayBuffer
from mylib.data.store.priorities import Priorities


class PrioritizedReplayBuffer(ReplayBuffer):
    """Draws rows in proportion to priority ** alpha. A new row gets the highest priority so far.

    What is read has a `weight` for each row, by which a loss can undo that bias. Other options
    are those of `ReplayBuffer`.

    Args:
        alpha: 0 draws uniformly.
        beta: from 0, for equal weights, to 1, for weights that undo all of the bias.
        weight_norm: divide the weights of a batch by the largest of them.
    """

    def __init__(
        self, size: int, alpha: float, beta: float, weight_norm: bool = True, **kwargs: Any
    ) -> None:
        ReplayBuffer.__init__(self, size, **kwargs)
        self._prioritize(alpha, beta, weight_norm)

    def add(
        self, batch: Any, buffer_ids: Any = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        result = super().add(batch, buffer_ids)
        self._priorities.admit(result[0])
        return result

    def reset(self, keep_statistics: bool = False) -> None:
        super().reset(keep_statistics)
        self._priorities.clear()

    def __getitem__(self, index: Any) -> Batch:
        index = self._checked_index(index)
        batch = self._read(index, self._keys(), self.stack_num)
        batch.weight = self._batch_weights(index)
        return batch

    def read_fields(self, indices: np.ndarray, keys: Iterable[str]) -> Batch:
        batch = super().read_fields(indices, keys)
        if "weight" in keys:
            batch.weight = self._batch_weights(indices)
        return batch

    def get_weight(self, index: Any) -> np.ndarray:
        """The importance weights of these rows, before `weight_norm`."""
        return self._priorities.weights(self._checked_index(index))

    def update_weight(self, index: Any, new_weight: Any) -> None:
        """Make the size of each error in `new_weight` its row's priority."""
        index, is_tensor = self._checked_index(index).ravel(), isinstance(new_weight, Tensor)
        errors = (tree.as_array if is_tensor else np.asarray)(new_weight).ravel()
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
        return self._priorities.draw(count, self._rng)

    def _prioritize(self, alpha: float, beta: float, weight_norm: bool) -> None:
        full_stacks = self.options["sample_avail"]
        self._priorities = Priorities(self._store, full_stacks, alpha, beta, weight_norm)

    def _checked_index(self, index: Any) -> np.ndarray:
        if type(index) is np.ndarray and index.dtype == np.int64 and self._priorities.holds(index):
            return index
        return super()._checked_index(index)

    def _batch_weights(self, index: np.ndarray) -> np.ndarray:
        weights = self._priorities.weights(index)
        return weights / weights.max() if self._priorities.weight_norm and index.size else weights

    def _append(self, chunk: Batch, new_episode: bool = False) -> np.ndarray:
        index = super()._append(chunk, new_episode)
        self._priorities.admit(index)
        return index

    def _snapshot(self) -> dict[str, Any]:
        masses = self._priorities.masses[self._stored_rows()]
        return {**super()._snapshot(), "priorities": [self._priorities.settings(), masses]}

    def _restore(self, state: dict[str, Any]) -> None:
        if "priorities" not in state:
            raise UsageError("this state is that of a buffer without priorities")
        super()._restore(state)
        full_stacks = self.options["sample_avail"]
        self._priorities = Priorities.restored(self._store, full_stacks, *state["priorities"])

    def _as_uniform(self) -> ReplayBuffer:
        """A buffer without priorities that takes over these rows."""
        kind = VectorReplayBuffer if isinstance(self, VectorReplayBuffer) else ReplayBuffer
        vars(uniform := object.__new__(kind)).update(vars(self))
        del vars(uniform)["_priorities"]
        return uniform


class PrioritizedVectorReplayBuffer(PrioritizedReplayBuffer, VectorReplayBuffer):
    """`VectorReplayBuffer` with the priorities of `PrioritizedReplayBuffer`, over all its rings."""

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
        self._prioritize(alpha, beta, weight_norm)
