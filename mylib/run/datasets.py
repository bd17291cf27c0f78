"""Recording a policy's transitions to a file, and reading such a file for a script."""

import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path, require_writable
from mylib.data import Collector, Origin, ReplayBuffer, VectorReplayBuffer
from mylib.data.bulk import slices
from mylib.data.checks import require_actions_in_range, require_fit
from mylib.data.files import AssumptionWarning, HDF5Writer, load_buffer
from mylib.data.files.guards import reading
from mylib.data.files.loading import is_pickle
from mylib.data.files.native import writing
from mylib.data.outcome import summarize
from mylib.trainer.progress import Progress

_TURNS_PER_COLLECT = 50
_MAX_ACTIONS = 2**16  # when only the file tells how many there are


@dataclass
class Recording:
    """A file of `steps` transitions that is still to be made."""

    path: str
    steps: int
    options: dict[str, Any]

    def __post_init__(self) -> None:
        require_writable(self.path)

    def make(self, like: Collector, interrupted: Callable[[], bool]) -> dict[str, Any]:
        """Play as the collector `like` would. Returns the scores of the games that were ended."""
        count, returns, lengths = like.env_num, [], []
        with self._target(count) as buffer:
            player = Collector(
                like.policy, like.env, buffer, like.preprocess_fn, like.exploration_noise
            )
            progress = Progress(True, lambda: f"rows={len(buffer):,}")
            progress.begin("Recording", self.steps)
            try:
                for turns in slices(-(-self.steps // count), _TURNS_PER_COLLECT):
                    if interrupted():
                        raise KeyboardInterrupt
                    result = player.collect(n_step=(turns.stop - turns.start) * count)
                    returns.extend(result["game_rews"])
                    lengths.extend(result["game_lens"])
                    progress.advance(result["n/st"])
            finally:
                progress.end()
        print(f"Saved {len(buffer):,} rows to {self.path}", flush=True)
        return summarize(np.array(returns), np.array(lengths))

    @contextmanager
    def _target(self, count: int) -> Iterator[ReplayBuffer | HDF5Writer]:
        if not is_pickle(self.path):
            with HDF5Writer(self.path, count, **self.options) as writer:
                yield writer
            return
        yield (buffer := VectorReplayBuffer(self.steps, count, **self.options))
        with writing(self.path), atomic_path(self.path) as partial, partial.open("wb") as file:
            pickle.dump(buffer, file, protocol=5)  # which writes arrays without copying them


def load_for(path: str, lazy: bool | None, wanted: Origin) -> ReplayBuffer:
    """A buffer that fits `wanted`, and whose `origin` has the spaces to build a network from."""
    if not path:
        raise UsageError(
            "Give the data to learn from with --load-buffer-name FILE. "
            "The name of a pickle is never taken from a config.json."
        )
    with plain_notes():
        buffer = load_buffer(path, lazy)
    with reading(path):
        if not len(buffer.sample_indices(0)):
            raise UsageError("it has no rows to learn from")
        require_fit(buffer, wanted)
        known = buffer.origin
        buffer.origin = Origin(
            known.task,
            _observations_of(buffer),
            wanted.action_space or known.action_space or _actions_of(buffer),
            known.preprocessing,
        )
        require_actions_in_range(buffer.act[buffer._stored_rows()], buffer.origin.action_space)
    return buffer


@contextmanager
def plain_notes() -> Iterator[None]:
    """Show what an import assumed as plain lines, without Python's source location."""
    show = warnings.showwarning

    def note(message: Any, category: type[Warning], *others: Any, **named: Any) -> None:
        if issubclass(category, AssumptionWarning):
            print(f"note: {message}", file=sys.stderr, flush=True)
        else:
            show(message, category, *others, **named)

    with warnings.catch_warnings():
        warnings.simplefilter("always", AssumptionWarning)
        warnings.showwarning = note
        yield


def _observations_of(buffer: ReplayBuffer) -> spaces.Box:
    obs = buffer.get(buffer._stored_rows()[-1:], "obs")
    if not isinstance(obs, np.ndarray) or obs.dtype == object:
        raise UsageError("its observations are not arrays of numbers, which this script needs")
    if obs.dtype == np.uint8:
        return spaces.Box(0, 255, obs.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, obs.shape[1:])


def _actions_of(buffer: ReplayBuffer) -> spaces.Space[Any]:
    act = buffer.get(buffer._stored_rows(), "act", stack_num=1)
    if not isinstance(act, np.ndarray) or act.dtype == object:
        raise UsageError("its actions are not numbers")
    if act.size > len(act) or (act % 1 != 0).any():
        return spaces.Box(-np.inf, np.inf, act.shape[1:])
    if (count := int(act.max()) + 1) > _MAX_ACTIONS:
        raise UsageError(f"it has the action {count - 1:,}; the limit is {_MAX_ACTIONS - 1:,}")
    print(f"note: taking the actions to be 0 to {count - 1}, as in the data.", file=sys.stderr)
    return spaces.Discrete(max(count, 1))
