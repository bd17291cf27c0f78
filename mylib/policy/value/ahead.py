"""Doing the first half of value updates ahead of time, with results equal to `update`'s.

A uniform draw does not depend on the weights, and the target network is frozen between copies.
So both can run on one thread while another finishes earlier updates.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from mylib.core.overrides import is_stock
from mylib.data import Batch, ReplayBuffer
from mylib.policy.staging import compiled, placed
from mylib.policy.targets import NStep

if TYPE_CHECKING:
    from mylib.policy.value.dqn import DQNPolicy

Update = Callable[[], dict[str, Any]]

_POLICY_METHODS = (
    "update",
    "process_fn",
    "compute_nstep_return",
    "_target_q",
    "forward",
    "compute_q_value",
    "learn",
    "sync_weight",
    "post_process_fn",
)
_BUFFER_METHODS = ("sample", "sample_indices", "__getitem__")


def applies(policy: "DQNPolicy", buffer: ReplayBuffer) -> bool:
    """Whether `prepare` would bypass nothing of a user's, and no priorities."""
    return (
        is_stock(policy, *_POLICY_METHODS)
        and is_stock(buffer, *_BUFFER_METHODS)
        and not hasattr(buffer, "update_weight")
        and "weight" not in buffer._keys()
    )


def plan(
    policy: "DQNPolicy", buffer: ReplayBuffer, in_flight: int
) -> Callable[[int, int], list[Update]] | None:
    """See `BasePolicy._plan_updates`."""
    if not applies(policy, buffer):
        return None
    # An update takes its targets before it makes a copy that is due, so this one is the last that
    # sees the present target network.
    last_frozen = -policy._iter % policy._freq if policy._target else -1
    if policy._compile_options is not None:  # CUDA graphs belong to one thread
        last_frozen = -1
    copies = policy._target_copies

    def prepare_all(count: int, batch_size: int) -> list[Update]:
        frozen = [in_flight + k <= last_frozen for k in range(count)]
        return [prepare(policy, buffer, batch_size, copies if early else None) for early in frozen]

    return prepare_all


def prepare(
    policy: "DQNPolicy", buffer: ReplayBuffer, size: int, copies: int | None = None
) -> Update:
    """Draw a batch and, given the count of target copies so far, run the target network on it."""
    with policy._sampling:
        indices = buffer.sample_indices(size)
        keys = ("obs", "act", "rew", *policy._extra_inputs())
        batch = buffer._read(indices, keys, buffer.stack_num)
        steps = NStep.read(buffer, indices, policy._gamma, policy._n_step)
        rows = policy._read_next(buffer, steps.last)
    valued = None
    if copies is not None:
        with policy._learning_ahead, torch.no_grad():
            rows = placed(policy, rows, "obs_next")
            valued = policy._output(rows, "model_old", "obs_next")
    return partial(_finish, policy, batch, steps, rows, valued, copies)


def _finish(
    policy: "DQNPolicy",
    batch: Batch,
    steps: NStep,
    rows: Batch,
    valued: Batch | None,
    copies: int | None,
) -> dict[str, Any]:
    with policy._one_update():
        with torch.no_grad():
            current = copies == policy._target_copies  # a hook may have made a copy meanwhile
            rows = placed(policy, rows, "obs_next")
            value = compiled(policy, policy._next_value)(rows, valued if current else None)
            batch.returns = steps.targets(value)
        return policy.learn(batch)
