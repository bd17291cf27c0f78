"""Reading a file of transitions for a script."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.data import Origin, PrioritizedReplayBuffer, ReplayBuffer
from mylib.data.checks import require_actions_in_range, require_fit
from mylib.data.files import AssumptionWarning, load_buffer
from mylib.data.files.guards import reading
from mylib.data.origin import is_scaled, same_bounds

_MAX_ACTIONS = 2**16  # when only the file tells how many there are


def load_for(path: str, lazy: bool | None, wanted: Origin) -> ReplayBuffer:
    """A buffer that fits `wanted`, and whose `origin` has the spaces to build a network from."""
    if not path:
        raise UsageError(
            "Give the data to learn from with --load-buffer-name FILE. "
            "The name of a pickle is never taken from a config.json."
        )
    with plain_notes():
        buffer = load_buffer(path, lazy)
    if isinstance(buffer, PrioritizedReplayBuffer):
        _note("its priorities are not used")
        buffer = buffer._as_uniform()
    with reading(path):
        if not len(buffer.sample_indices(0)):
            raise UsageError("it has no rows to learn from")
        require_fit(buffer, wanted)
        known = buffer.origin
        observations = _observations_of(buffer, wanted.observation_space or known.observation_space)
        actions = wanted.action_space or known.action_space or _actions_of(buffer)
        require_actions_in_range(buffer.act[buffer._stored_rows()], actions)
        if isinstance(actions, spaces.Box):
            _scale_actions(buffer, known.action_space, actions)
        buffer.origin = Origin(known.task, observations, actions, known.preprocessing)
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


def _note(text: str) -> None:
    print(f"note: {text}.", file=sys.stderr, flush=True)


def _scale_actions(buffer: ReplayBuffer, stated: Any, own: spaces.Box) -> None:
    """Bring the actions into -1 to 1, from the space that the file states or else the env's."""
    space = own if stated is None else stated
    if not (same_bounds(space, own) or is_scaled(space, own)):
        raise UsageError(f"its actions are from {space}, not {own}")
    if not own.is_bounded():
        raise UsageError("its actions have no known bounds; give a --task that has some")
    act = buffer.act[np.arange(buffer.maxsize)]
    if not isinstance(act, np.ndarray) or act.size != len(act) * own.low.size:
        raise UsageError(f"its actions do not have the shape {own.shape}")
    if stated is None:
        _note(f"taking the actions to be from {own}")
    span = np.maximum(space.high - space.low, np.finfo(np.float32).tiny)
    scaled = (act.reshape(-1, *own.shape) - space.low) * 2 / span - 1
    # Noise may have taken an action past the bounds, but the env was given it clipped.
    buffer._store.columns["act"] = scaled.clip(-1, 1).astype(np.float32)


def _observations_of(buffer: ReplayBuffer, stated: spaces.Space[Any] | None) -> spaces.Space[Any]:
    if stated is not None and not isinstance(stated, spaces.Box):
        return stated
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
        bound = 1 if np.abs(act).max() <= 1 else np.inf
        return spaces.Box(-bound, bound, act.shape[1:])
    if (count := int(act.max()) + 1) > _MAX_ACTIONS:
        raise UsageError(f"it has the action {count - 1:,}; the limit is {_MAX_ACTIONS - 1:,}")
    _note(f"taking the actions to be 0 to {count - 1}, as in the data")
    return spaces.Discrete(max(count, 1))
