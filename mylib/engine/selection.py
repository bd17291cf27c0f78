"""Choosing, for each piece of work, the fastest code that fully understands it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, Literal, TypeVar, get_args

import numpy as np
import torch
from torch import nn

from mylib.core.errors import UsageError
from mylib.core.overrides import first_override
from mylib.core.torch_internals import children_of, device_of, has_hooks, modules_in
from mylib.data import Batch, PrioritizedReplayBuffer, ReplayBuffer
from mylib.data.minibatches import Minibatches
from mylib.data.transitions import Transitions
from mylib.engine import direct, staging
from mylib.engine.plans import ActingForm, LearningForm, UpdatePlan
from mylib.engine.times import UpdateTimes
from mylib.engine.translations import Translations
from mylib.net.modes import unsteady_layers
from mylib.net.reuse import reusing
from mylib.optim.objective import Loss, Objective
from mylib.optim.step import Report, step_down

EngineName = Literal["auto", "plain"]
#: From observations, as an array or dicts of arrays, to actions; or None if it cannot take them.
Chooser = Callable[[Any], np.ndarray | None]
_Result = TypeVar("_Result")


class Engine:
    """Each policy has one, and passes itself in. Every check is made anew for each round.

    Attributes:
        compile_options: for `torch.compile`, or None if nothing is to be compiled.
        has_compiled: whether any work has gone that way.
    """

    def __init__(self) -> None:
        self.name: EngineName = "auto"
        self.compile_options: dict[str, Any] | None = None
        self.has_compiled = False
        self.times = UpdateTimes()
        self._learning, self._acting = Translations(most=1), Translations(most=4)

    def choose(self, name: EngineName) -> None:
        if name not in get_args(EngineName):
            raise UsageError(f"the engine is one of {get_args(EngineName)}, not {name!r}")
        self.name = name

    def compile(self, policy: nn.Module, options: dict[str, Any], can: bool) -> None:
        if not can:
            raise _not_compilable(policy)
        self.compile_options = options

    @contextmanager
    def one_update(self, policy: nn.Module) -> Iterator[None]:
        if self.compile_options is not None:
            torch.compiler.cudagraph_mark_step_begin()
        with self.times.learning:
            yield
        if self.compile_options is not None and not self.has_compiled:
            raise _not_compilable(policy)

    def describe(
        self, policy: nn.Module, plan: UpdatePlan | None, form: LearningForm | None, has_steps: bool
    ) -> str:
        """Which code will make the updates and, unless it is the kernels, why."""
        compiling = "" if self.compile_options is None else " with torch.compile"
        if not has_steps:
            return f"plain{compiling}, as {type(policy).__name__} has its own update"
        if reason := self._objection(policy) or (direct.objection(policy, plan) if plan else None):
            return f"plain{compiling}, as {reason}"
        if self._may_use_kernels() and not (reason := self._learning.objection(policy, form)):
            return "compiled"
        return f"{'direct' if plan else 'plain'}{compiling}" + (f", as {reason}" if reason else "")

    def updates(
        self, policy: nn.Module, plan: UpdatePlan, buffer: ReplayBuffer, size: int, count: int
    ) -> Iterable[dict[str, float]] | None:
        """The figures of `count` updates, or None if the policy's hooks must make them."""
        if plan.is_scheduled and count > 1:  # a scheduler may change anything between two
            return None
        rounds = self._rounds(policy, plan) if size > 0 else None
        if rounds and (made := rounds.from_buffer(plan, buffer, size, count)):
            return made
        if (taken := self._narrowed(policy, plan, buffer, by_kernels=bool(rounds))) is None:
            return None
        return (direct.Drawn.of(taken, buffer, size, self.times)() for _ in range(count))

    def chooser(self, policy: nn.Module, form: ActingForm | None) -> Chooser | None:
        return self._acting.of(policy, form) if self._may_use_kernels() else None

    def draw_ahead(
        self, policy: nn.Module, plan: UpdatePlan, buffer: ReplayBuffer, in_flight: int
    ) -> direct.Prepare | None:
        """A function for another thread, to prepare the updates that follow `in_flight` others."""
        rounds = self._rounds(policy, plan)
        if isinstance(buffer, PrioritizedReplayBuffer) or (rounds and rounds.can_draw_from(buffer)):
            return None
        if (taken := self._narrowed(policy, plan, buffer, by_kernels=bool(rounds))) is None:
            return None
        if self.compile_options is not None:  # CUDA graphs belong to one thread
            taken = taken._replace(frozen=None)
        return direct.ahead(taken, buffer, in_flight, self.times, partial(self.place, policy))

    def last_rows(self, policy: nn.Module, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        """`buffer[indices]` or, if only the library's code will look, what a target needs of it."""
        if type(indices) is not np.ndarray or self._objection(policy) or not direct.suits(buffer):
            return buffer[indices]
        return buffer.read_fields(indices, ("obs_next", "terminated", "info"))

    def place(self, policy: nn.Module, t: Transitions) -> Transitions:
        """On the policy's device, unless code of the user's may count on being given arrays."""
        device = device_of(policy)
        if self.compile_options is None and (device.type == "cpu" or not _is_all_ours(policy)):
            return t
        return staging.placed(t, device)

    def staged(self, policy: nn.Module, function: Callable[..., _Result]) -> Callable[..., _Result]:
        """`function`, compiled if that was asked for."""
        if self.compile_options is None:
            return function
        self.has_compiled = True
        defaults = {"mode": "reduce-overhead"} if device_of(policy).type == "cuda" else {}
        return staging.compiled(function, defaults | self.compile_options)

    def shared(self, policy: nn.Module, function: Callable[..., _Result]) -> Callable[..., _Result]:
        """`function`, in which a trunk that several heads share is run once for them all."""
        nets = modules_in([policy])
        if self._objection(policy) or any(map(has_hooks, nets)) or unsteady_layers([policy]):
            return function

        def sharing(*args: Any) -> _Result:
            with reusing([]):
                return function(*args)

        return sharing

    def step(self, policy: nn.Module, objective: Objective, t: Transitions) -> tuple[Loss, Report]:
        """One step down an objective. Of its loss, use only the priority and what is passed."""
        loss = self.staged(policy, objective.loss)(t)
        return loss, step_down(objective, loss, t)

    def steps(
        self,
        policy: nn.Module,
        objective: Objective,
        form: LearningForm | None,
        passes: Iterator[Minibatches],
    ) -> list[dict[str, float]]:
        """A step on each of a rollout's minibatches, and the figures of each step."""
        if self._may_use_kernels() and (compiled := self._learning.of(policy, form)):
            if figures := compiled.learn(first := next(passes), passes):
                return figures
            passes = chain([first], passes)
        loss_of = self.shared(policy, self.staged(policy, objective.loss))
        reports: list[Report] = []
        for part in chain.from_iterable(one.each() for one in passes):
            if self.compile_options is not None:  # or each would record a CUDA graph of its own
                objective.optim.zero_grad()
                torch.compiler.cudagraph_mark_step_begin()
            loss = loss_of(part)
            if reports and objective.ends_passes and objective.ends_passes(loss.figures):
                break
            reports.append(step_down(objective, loss, part))
        return [report() for report in reports]

    def _objection(self, policy: nn.Module) -> str | None:
        if self.name == "plain":
            return "that was asked for"
        if name := first_override(policy):
            return f"{type(policy).__name__} has its own {name}"
        return "the policy has a hook" if has_hooks(policy) else None

    def _may_use_kernels(self) -> bool:
        is_free = self.name != "plain" and self.compile_options is None
        return is_free and not torch.is_autocast_enabled("cpu")

    def _rounds(self, policy: nn.Module, plan: UpdatePlan) -> Any:
        is_open = self._may_use_kernels() and not plan.has_bonus
        return self._learning.of(policy, plan.form()) if is_open else None

    def _narrowed(
        self, policy: nn.Module, plan: UpdatePlan, buffer: ReplayBuffer, by_kernels: bool
    ) -> UpdatePlan | None:
        """The plan, without the fields that no network will look at, if it can be followed."""
        if self._objection(policy) or direct.objection(policy, plan) or not direct.suits(buffer):
            return None
        if by_kernels:
            plan = plan._replace(learn=partial(self._learn_by_kernels, policy, plan), frozen=None)
        return plan._replace(reads=plan.reads._replace(fields=())) if _is_all_ours(policy) else plan

    def _learn_by_kernels(
        self, policy: nn.Module, plan: UpdatePlan, t: Transitions
    ) -> tuple[dict[str, float], torch.Tensor | None]:
        rounds = self._rounds(policy, plan)  # again, as the rows may have been drawn long before
        return (rounds.from_rows(plan, t) if rounds else None) or plan.learn(t)


def _not_compilable(policy: nn.Module) -> UsageError:
    name = type(policy).__name__
    return UsageError(
        f"{name}'s update cannot be compiled: leave out --compile or compile_updates."
    )


def _is_all_ours(policy: nn.Module) -> bool:
    """Whether only the library's code is called with the observations and with `info`."""
    for net in (policy, *children_of(policy).values()):
        if net is not None and (first_override(net, names=("forward",)) or has_hooks(net)):
            return False
    return True
