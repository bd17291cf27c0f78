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


def plan(
    policy: "DQNPolicy", buffer: ReplayBuffer, in_flight: int
) -> Callable[[int, int], list[Update]] | None:
    """See `BasePolicy._plan_updates`."""
    if (
        not is_stock(policy, *_POLICY_METHODS)
        or not is_stock(buffer, *_BUFFER_METHODS)
        or hasattr(buffer, "update_weight")
        or "weight" in buffer._keys()
    ):
        return None
    # An update takes its targets before it makes a copy that is due, so this one is the last that
    # sees the present target network.
    last_frozen = -policy._iter % policy._freq if policy._target else -1
    copies = policy._target_copies

    def prepare(count: int, batch_size: int) -> list[Update]:
        frozen = [in_flight + k <= last_frozen for k in range(count)]
        return [_prepare(policy, buffer, batch_size, copies if early else None) for early in frozen]

    return prepare


def _prepare(policy: "DQNPolicy", buffer: ReplayBuffer, size: int, copies: int | None) -> Update:
    with policy._sampling:
        indices = buffer.sample_indices(size)
        batch = buffer._read(indices, ("obs", "act", "rew", "info"), buffer.stack_num)
        steps = NStep.read(buffer, indices, policy._gamma, policy._n_step)
        rows = policy._read_next(buffer, steps.last)
    with policy._learning_ahead, torch.no_grad():
        valued = None if copies is None else policy(rows, model="model_old", input="obs_next")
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
            batch.returns = steps.targets(policy._next_value(rows, valued if current else None))
        return policy.learn(batch)
