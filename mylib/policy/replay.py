"""What the policies that learn from drawn rows share: n-step targets, then their objectives."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import first_override, stock
from mylib.core.torch_internals import children_of, device_of
from mylib.data import Batch, ReplayBuffer, to_numpy
from mylib.data.transitions import Reads, Transitions, look_ahead, require_next
from mylib.engine.plans import FrozenTarget, UpdatePlan
from mylib.losses import bootstrapped
from mylib.optim import Loss, Objective
from mylib.policy.base import BasePolicy
from mylib.policy.parts.target import require_fractions
from mylib.policy.parts.units import RewardUnit


@stock
@recorded
class ReplayPolicy(BasePolicy):
    """A subclass writes `forward`, `next_value_of` and `list_objectives`.

    Args:
        gamma: the discount for each step.
        n_step: the steps of real reward in a target, or None for a method that has no targets.
        scale_rewards: learn from rewards divided by their usual size in the buffer, so that their
            units do not matter. Values are then in that unit too.
    """

    #: Whether the losses find the "reward", "discount" and "obs_ahead" of n steps in `extras`.
    _losses_look_ahead = False
    _has_returns = True
    _learning_options = ()
    _stored_keys = {"updates": "_update_count"}

    def __init__(
        self,
        gamma: float,
        n_step: int | None,
        reward_normalization: bool = False,
        *,
        scale_rewards: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_fractions(the_discount_factor=gamma)
        if n_step is not None and n_step < 1:
            raise UsageError(f"n-step returns need at least 1 step, got {n_step}")
        if reward_normalization:
            raise UsageError("n-step returns do not support reward normalization")
        if scale_rewards and n_step is None:
            raise UsageError(f"{type(self).__name__} learns from no rewards, and cannot scale them")
        self._reward_unit = RewardUnit() if scale_rewards else None
        self._gamma, self._n_step, self._rew_norm = gamma, n_step or 0, False
        self._update_count = 0

    def next_value_of(self, t: Transitions) -> Tensor:
        """The value [B, ...] of `t.obs_next`. A target is `reward + discount` times this."""
        raise NotImplementedError

    def reward_unit(self) -> float:
        """What rewards are divided by, and so what turns a value back into the env's units."""
        unit = children_of(self).get("_reward_unit")
        return 1.0 if unit is None else unit.size.item()

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        def value(buffer: ReplayBuffer, rows: np.ndarray) -> Tensor:
            discounted, others = self._split_next_value(self._target_q(buffer, rows))
            batch.update(others)
            return discounted

        if not self._n_step:
            return batch
        if (unit := self.reward_unit()) != 1:
            buffer = buffer.view(relabel={"rew": lambda _, rew: rew / unit})
        if self._losses_look_ahead:
            ahead = look_ahead(buffer, np.asarray(indices), self._n_step, self._gamma)
            later = require_next(self._engine.last_rows(self, buffer, ahead.last).obs_next)
            vars(batch).update(self._terms(ahead.reward, ahead.discount, later))
        if not self._has_returns:
            return batch
        return self.compute_nstep_return(batch, buffer, indices, value, self._gamma, self._n_step)

    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        figures, priority = self._improve(Transitions.of(batch))
        vars(batch).pop("weight", None)  # importance weights must not pass for priorities
        if priority is not None:
            batch.weight = priority
        return figures

    @torch.no_grad()
    def held_out_losses(self, buffer: ReplayBuffer, indices: np.ndarray) -> dict[str, float]:
        figures: dict[str, float] = {}
        errors = 0.0
        for objective, loss in self._losses_of(buffer, indices):
            figures |= {name: one.item() for name, one in objective.figures_of(loss).items()}
            errors += 0 if loss.priority is None else figures[objective.name]
        return {"loss": errors} | figures

    @torch.no_grad()
    def priorities_of(self, buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray | None:
        hooks = ["update", "_draw_batch", "learn", "post_process_fn"]
        if self._bonus is not None or first_override(self, ReplayPolicy, hooks):
            return None
        losses = self._losses_of(buffer, indices)
        found = [loss.priority for _, loss in losses if loss.priority is not None]
        return to_numpy(torch.stack(found).mean(0)) if found else None

    def _losses_of(
        self, buffer: ReplayBuffer, indices: np.ndarray
    ) -> Iterator[tuple[Objective, Loss]]:
        t = Transitions.of(self.process_fn(buffer[indices], buffer, indices))
        for objective in self.list_objectives():
            t = t.plus((loss := objective.loss(t)).passed)
            yield objective, loss

    def _target_q(self, buffer: ReplayBuffer, indices: np.ndarray) -> Tensor:
        rows = self._engine.last_rows(self, buffer, indices)
        return self._next_value(Transitions.ending_in(rows))

    def _next_value(self, t: Transitions) -> Tensor:
        return self._engine.staged(self, self.next_value_of)(self._engine.place(self, t))

    def _split_next_value(self, next_value: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """What a return discounts and adds to its rewards, and any extras that go with it."""
        return next_value, {}

    def _improve(self, t: Transitions) -> tuple[dict[str, float], Tensor | None]:
        """A step down each objective that is due. Gives the figures, and the mean priorities."""
        self._before_steps()
        t, reports, priorities = self._engine.place(self, t), [], []
        for objective in self.list_objectives():
            if self._update_count % objective.every == objective.first:
                loss, report = self._engine.step(self, objective, t)
                t = t.plus(loss.passed) if loss.passed else t
                reports.append(report)
                priorities += [] if loss.priority is None else [loss.priority.detach()]
        self._after_steps()
        figures = {name: value for report in reports for name, value in report().items()}
        if len(priorities) > 1:
            priorities = [torch.stack(priorities).mean(0)]
        return self._count_update(figures), priorities[0] if priorities else None

    def _count_update(self, figures: dict[str, float]) -> dict[str, float]:
        vars(self)["_update_count"] += 1
        return self._reported(figures)

    def _before_steps(self) -> None:
        """Called once an update's targets are known."""

    def _after_steps(self) -> None:
        """Called once its optimisers have stepped."""

    def _reported(self, figures: dict[str, float]) -> dict[str, float]:
        """What to log, given the objectives' figures."""
        return figures

    def _update_plan(self) -> UpdatePlan:
        return UpdatePlan(
            written_for=ReplayPolicy,
            reads=Reads(self._n_step, self._gamma, ("info",)),
            reward_unit=self.reward_unit,
            scope=self.one_update,
            learn=self._learn_from,
            frozen=self._frozen_target(),
            has_bonus=self._bonus is not None,
            form=self._learning_form,
            is_scheduled=self.lr_scheduler is not None,
            updates_made=lambda: self._update_count,
            count_update=self._count_update,
        )

    def _learn_from(self, t: Transitions) -> tuple[dict[str, float], Tensor | None]:
        """`process_fn` and `learn`, for rows that come with the steps that followed them."""
        t = self._engine.place(self, t)
        if (ahead := t.lookahead) is not None and self._losses_look_ahead:
            t = t.plus(self._terms(ahead.reward / self.reward_unit(), ahead.discount, t.obs_next))
        if ahead is not None and self._has_returns:
            with torch.no_grad():
                value, others = self._split_next_value(self._next_value(t))
                returns = bootstrapped(ahead.reward / self.reward_unit(), ahead.discount, value)
                t = t.plus({"returns": returns, **others})
        return self._improve(t)

    def _terms(self, reward: Any, discount: Any, obs_ahead: Any) -> dict[str, Any]:
        reward, discount = (sent(x, device_of(self), torch.float32) for x in (reward, discount))
        return {"reward": reward, "discount": discount, "obs_ahead": obs_ahead}

    def _frozen_target(self) -> FrozenTarget | None:
        return None
