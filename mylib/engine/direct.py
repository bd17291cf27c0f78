"""Updates that read only the fields they use, and whose first half can be done ahead of time.

A uniform draw does not depend on the weights, and a target network is frozen between copies. So
both can run on one thread while another finishes earlier updates, with equal results.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Event
from typing import Any, Protocol

import numpy as np
import torch

from mylib.core.overrides import first_override
from mylib.data import PrioritizedReplayBuffer, ReplayBuffer
from mylib.data.transitions import Transitions
from mylib.engine.plans import UpdatePlan
from mylib.engine.times import UpdateTimes
from mylib.net.reuse import Calls, reusing

_POLICY_HOOKS = (
    *("update", "_draw_batch", "process_fn", "compute_nstep_return", "_target_q"),
    *("learn", "post_process_fn"),
)
_BUFFER_HOOKS = ("sample", "sample_indices", "__getitem__")


class Prepare(Protocol):
    """Draws `count` batches of `size` rows, and gives functions that each finish one update.

    Those do not read the buffer. Once `awaited` is set, it leaves to them all that it can.
    """

    def __call__(
        self, count: int, size: int, awaited: Event | None = None
    ) -> list[Callable[[], dict[str, float]]]: ...


def objection(policy: Any, plan: UpdatePlan) -> str | None:
    """What of the policy's own would be bypassed."""
    if plan.has_bonus:
        return "it has a bonus"
    hook = first_override(policy, plan.written_for, _POLICY_HOOKS)
    return None if hook is None else f"{type(policy).__name__} has its own {hook}"


def suits(buffer: Any) -> bool:
    """Whether the buffer's rows are drawn, read and weighed as the library does it."""
    if not isinstance(buffer, ReplayBuffer) or first_override(buffer, names=_BUFFER_HOOKS):
        return False
    return isinstance(buffer, PrioritizedReplayBuffer) or not hasattr(buffer, "update_weight")


@dataclass
class Drawn:
    """An update whose batch is drawn. Calling it does the rest."""

    plan: UpdatePlan
    buffer: ReplayBuffer
    indices: np.ndarray
    rows: Transitions
    calls: Calls = field(default_factory=list)  # of the target network, made ahead
    copies: int = 0  # how many had been made to that network by then

    @classmethod
    def of(cls, plan: UpdatePlan, buffer: ReplayBuffer, size: int, times: UpdateTimes) -> "Drawn":
        with times.sampling:
            indices = buffer.sample_indices(size)
            return cls(plan, buffer, indices, buffer.transitions(indices, plan.reads))

    def __call__(self) -> dict[str, float]:
        plan = self.plan
        with plan.scope():
            # A hook may have made a copy meanwhile.
            if self.calls and plan.frozen and self.copies == plan.frozen.copies():
                with reusing(self.calls):
                    figures, priority = plan.learn(self.rows)
            else:
                figures, priority = plan.learn(self.rows)
            if priority is not None and isinstance(self.buffer, PrioritizedReplayBuffer):
                self.buffer.update_weight(self.indices, priority)
        return figures


def ahead(
    plan: UpdatePlan,
    buffer: ReplayBuffer,
    in_flight: int,
    times: UpdateTimes,
    place: Callable[[Transitions], Transitions],
) -> Prepare:
    """For updates that will follow `in_flight` others, which are being made meanwhile."""
    frozen = plan.frozen
    copies = frozen.copies() if frozen else 0

    def prepare(count: int, size: int, awaited: Event | None = None) -> list[Any]:
        updates = [Drawn.of(plan, buffer, size, times) for _ in range(count)]
        for update in updates[: max(0, frozen.updates_left - in_flight)] if frozen else ():
            if frozen and not (awaited and awaited.is_set()):
                with times.learning_ahead, torch.no_grad(), reusing(update.calls):
                    update.rows, update.copies = place(update.rows), copies
                    frozen.run(update.rows)
        return updates

    return prepare
