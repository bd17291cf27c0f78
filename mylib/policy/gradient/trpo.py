"""Trust region policy optimisation (Schulman et al. 2015)."""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data.transitions import Transitions
from mylib.optim.natural import NaturalGradient
from mylib.policy.gradient.npg import NPGPolicy
from mylib.policy.parts.distributions import log_prob


@stock
@recorded
class TRPOPolicy(NPGPolicy):
    """`NPGPolicy` that takes the longest step within a divergence, if that lowers its loss.

    Other arguments are those of `NPGPolicy`.

    Args:
        max_kl: the largest mean divergence of the new policy from the old one.
        backtrack_coeff: what a step that fails is multiplied by.
        max_backtracks: the tries after which no step is taken.
    """

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        optim: Optimizer,
        dist_fn: Callable[..., Any] | None = None,
        max_kl: float = 0.01,
        backtrack_coeff: float = 0.8,
        max_backtracks: int = 10,
        **kwargs: Any,
    ) -> None:
        if "actor_step_size" in kwargs:
            raise UsageError("TRPOPolicy finds its own step size: give max_kl, not actor_step_size")
        super().__init__(actor, critic, optim, dist_fn, **kwargs)
        if not (max_kl > 0 and 0 < backtrack_coeff < 1 and max_backtracks > 0):
            raise UsageError("max_kl and max_backtracks must be above 0, backtrack_coeff below 1")
        self._delta, self._backtrack_coeff = max_kl, backtrack_coeff
        self._max_backtracks = max_backtracks

    def loss_of_actor(self, dist: Any, t: Transitions) -> Tensor:
        return -((log_prob(dist, t.act) - t.extras["logp_old"]).exp() * t.extras["adv"]).mean()

    def _move(
        self, gradient: NaturalGradient, measure: Callable[[], tuple[Tensor, Tensor]], loss: float
    ) -> dict[str, float]:
        curvature = gradient.curvature.item()
        for tries in range(self._max_backtracks if curvature > 0 else 0):
            size = math.sqrt(2 * self._delta / curvature) * self._backtrack_coeff**tries
            gradient.step(size)
            new_loss, kl = measure()
            if kl < self._delta and new_loss < loss:
                return {"kl": kl.item(), "step_size": size}
        gradient.step(0.0)
        return {"kl": 0.0, "step_size": 0.0}
