"""What a policy tells the engine about itself. It is all data, and promises nothing."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from torch import Tensor, nn

from mylib.data.transitions import Reads, Transitions


class FrozenTarget(NamedTuple):
    """A target network that, between copies, always gives the same for the same rows."""

    run: Callable[[Transitions], Any]  # calls it on the next observations
    updates_left: int  # that take their targets before the next copy
    copies: Callable[[], int]  # how many have been made


class UpdatePlan(NamedTuple):
    """An update from drawn rows, in place of the hooks that the class `written_for` has."""

    written_for: type
    reads: Reads
    scope: Callable[[], AbstractContextManager[None]]  # surrounds the update
    learn: Callable[[Transitions], tuple[dict[str, float], Tensor | None]]  # figures, priorities
    frozen: FrozenTarget | None
    has_bonus: bool


class QLearningForm(NamedTuple):
    """The error of `model`'s value for the action taken, as the class `written_for` finds it."""

    written_for: type
    model: nn.Module
    huber: bool


class ClippedForm(NamedTuple):
    """PPO's loss, as the class `written_for` finds it."""

    written_for: type
    actor: nn.Module
    critic: nn.Module
    normalize: Callable[[Any], Any]
    action_count: int | None  # if the actor gives the logits of one discrete choice
    eps_clip: float
    dual_clip: float | None
    value_clip: bool
    advantage_eps: float | None  # added to their deviation, if advantages are standardised
    value_weight: float
    entropy_weight: float
