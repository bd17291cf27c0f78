"""Doing the first half of value updates ahead of time, with results equal to `update`'s.

A uniform draw does not depend on the weights, and the target network is frozen between copies.
So both can run on one thread while another finishes earlier updates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from mylib.core.overrides import is_stock
from mylib.data import Batch, PrioritizedReplayBuffer, ReplayBuffer
from mylib.policy.staging import compiled, placed
from mylib.policy.targets import NStep

if TYPE_CHECKING:
    from mylib.policy.value.dqn import DQNPolicy

_POLICY_METHODS = (
    "update",
    "_draw_batch",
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
    """Whether `prepare` would bypass nothing of a user's, and no bonus."""
    return (
        policy._bonus is None
        and is_stock(policy, *_POLICY_METHODS)
        and is_stock(buffer, *_BUFFER_METHODS)
        and (isinstance(buffer, PrioritizedReplayBuffer) or not hasattr(buffer, "update_weight"))
        and "weight" not in buffer._keys()
    )


def plan(
    policy: "DQNPolicy", buffer: ReplayBuffer, in_flight: int
) -> Callable[..., list["Prepared"]] | None:
    """See `BasePolicy._plan_updates`."""
    if not applies(policy, buffer) or isinstance(buffer, PrioritizedReplayBuffer):
        return None
    # An update takes its targets before it makes a copy that is due, so this one is the last that
    # sees the present target network.
    last_frozen = -policy._iter % policy._freq if policy._target_is_frozen() else -1
    if policy._compile_options is not None:  # CUDA graphs belong to one thread
        last_frozen = -1
    copies = policy._target_copies

    def prepare_all(count: int, size: int, awaited: Event | None = None) -> list[Prepared]:
        updates = [prepare(policy, buffer, size) for _ in range(count)]
        for update in updates[: max(0, last_frozen + 1 - in_flight)]:
            if not (awaited and awaited.is_set()):
                update.run_target_network(copies)
        return updates

    return prepare_all


def prepare(policy: "DQNPolicy", buffer: ReplayBuffer, size: int) -> "Prepared":
    with policy._sampling:
        indices = buffer.sample_indices(size)
        keys = ("obs", "act", "rew", *policy._extra_inputs())
        batch = buffer._read(indices, keys, buffer.stack_num)
        steps = NStep.read(buffer, indices, policy._gamma, policy._n_step)
        update = Prepared(policy, batch, steps, policy._read_next(buffer, steps.last))
        if isinstance(buffer, PrioritizedReplayBuffer):
            batch.weight, update.prioritized = buffer._batch_weights(indices), (buffer, indices)
        return update


@dataclass
class Prepared:
    """An update whose batch is drawn. Calling it does the rest."""

    policy: "DQNPolicy"
    batch: Batch
    steps: NStep
    next_rows: Batch
    prioritized: tuple[ReplayBuffer, np.ndarray] | None = None  # where new priorities go
    valued: Batch | None = None
    copies: int | None = None  # how many target copies had been made by then

    def run_target_network(self, copies: int) -> None:
        with self.policy._learning_ahead, torch.no_grad():
            self.next_rows = placed(self.policy, self.next_rows, "obs_next")
            self.valued = self.policy._output(self.next_rows, "model_old", "obs_next")
        self.copies = copies

    def __call__(self) -> dict[str, Any]:
        policy = self.policy
        with policy._one_update():
            with torch.no_grad():
                # A hook may have made a copy meanwhile.
                valued = self.valued if self.copies == policy._target_copies else None
                rows = placed(policy, self.next_rows, "obs_next")
                value = compiled(policy, policy._next_value)(rows, valued)
                self.batch.returns = self.steps.targets(policy._bootstrap(self.batch, value))
            losses = policy.learn(self.batch)
            if self.prioritized:
                policy.post_process_fn(self.batch, *self.prioritized)
        return losses
