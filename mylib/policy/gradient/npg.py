"""The natural policy gradient (Kakade 2001)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch, ReplayBuffer
from mylib.data.transitions import Transitions
from mylib.optim import Loss, Objective
from mylib.optim.natural import NaturalGradient
from mylib.policy.gradient.a2c import A2CPolicy
from mylib.policy.parts.distributions import divergence, log_prob


@stock
@recorded
class NPGPolicy(A2CPolicy):
    """`A2CPolicy` whose actor steps along the natural gradient, and not by its optimiser.

    Give it the whole rollout as one minibatch. Other arguments are those of `A2CPolicy`, but
    `vf_coef` is 1 by default and `ent_coef` 0, and `max_grad_norm` is for the critic.

    Args:
        advantage_normalization: standardise the advantages of each rollout.
        optim_critic_iters: steps of `optim` for each one of the actor.
        actor_step_size: how far along the natural gradient a step goes.
    """

    _learned_fields = ("returns", "adv", "logp_old")
    _trains_memory = False

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        optim: Optimizer,
        dist_fn: Callable[..., Any] | None = None,
        advantage_normalization: bool = True,
        optim_critic_iters: int = 5,
        actor_step_size: float = 0.5,
        **kwargs: Any,
    ) -> None:
        kwargs = {"vf_coef": 1.0, "ent_coef": 0.0, **kwargs}
        super().__init__(actor, critic, optim, dist_fn, **kwargs)
        if optim_critic_iters < 1 or not actor_step_size > 0:
            raise UsageError("optim_critic_iters and actor_step_size must be above 0")
        self._norm_adv, self._optim_critic_iters = advantage_normalization, optim_critic_iters
        self._step_size, self._damping = actor_step_size, 0.1

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        batch = super().process_fn(batch, buffer, indices)
        if self._norm_adv and len(batch.adv) > 1:
            batch.adv = (batch.adv - batch.adv.mean()) / (batch.adv.std() + self._eps)
        return batch

    def loss_of(self, t: Transitions) -> Loss:
        """The critic's."""
        errors = (self._values(t.obs).view_as(t.returns) - t.returns).square()
        return Loss(self._weight_vf * errors.sum() / len(errors))

    def loss_of_actor(self, dist: Any, t: Transitions) -> Tensor:
        return -(log_prob(dist, t.act) * t.extras["adv"]).mean()

    def list_objectives(self) -> list[Objective]:
        return [one._replace(name="loss/vf") for one in super().list_objectives()]

    def _steps(self, passes: Any) -> list[dict[str, float]]:
        (critic,), steps = self.list_objectives(), []
        for t in (t for one in passes for t in one.each()):
            with self.acting():  # dropout would make the policy diverge from itself
                figures = self._step_actor(t)
            for _ in range(self._optim_critic_iters):
                report = self._engine.step(self, critic, t)[1]
            steps.append(figures | report())
        return steps

    def _step_actor(self, t: Transitions) -> dict[str, float]:
        with torch.no_grad():
            old = self(t.batch(taken=t.act)).dist

        def measure() -> tuple[Tensor, Tensor]:
            dist = self(t.batch(taken=t.act)).dist
            entropy = dist.entropy().sum() / len(t.act)
            return self.loss_of_actor(dist, t) - self._weight_ent * entropy, divergence(old, dist)

        loss, kl = measure()
        weights = [weight for weight in self.actor.parameters() if weight.requires_grad]
        gradient = NaturalGradient.of(loss, kl, weights, self._damping)
        with torch.no_grad():
            return {"loss/actor": loss.item()} | self._move(gradient, measure, loss.item())

    def _move(
        self, gradient: NaturalGradient, measure: Callable[[], tuple[Tensor, Tensor]], loss: float
    ) -> dict[str, float]:
        """`measure` gives the actor's loss and divergence, as the weights then are."""
        gradient.step(self._step_size)
        return {"kl": measure()[1].item()}

    def _learning_form(self) -> Any:
        return None
