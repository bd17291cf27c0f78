"""TD3+BC (Fujimoto and Gu 2021)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data.transitions import Transitions
from mylib.optim import Loss
from mylib.policy.continuous.base import Noise
from mylib.policy.continuous.td3 import TD3Policy

_TINY = 1e-8


@stock
@recorded
class TD3BCPolicy(TD3Policy):
    """TD3 whose actor also imitates the data's actions, which must run from -1 to 1.

    The paper standardises observations too: give the networks a `Standardize` encoder.

    Args:
        alpha: the weight of the values, over their mean size, beside the squared error of the
            actions. 0 is plain imitation.
        pull: if given, it replaces `alpha`, and the values are divided by the mean size of their
            slope along the action. They then pull an action about this far from the data's. The
            paper's divisor leaves hardly any pull where values are large and each step is small.
    """

    def __init__(
        self,
        actor: nn.Module,
        actor_optim: Optimizer,
        critic1: nn.Module,
        critic1_optim: Optimizer,
        critic2: nn.Module,
        critic2_optim: Optimizer,
        tau: float = 0.005,
        gamma: float = 0.99,
        exploration_noise: Noise = "default",
        policy_noise: float = 0.2,
        update_actor_freq: int = 2,
        noise_clip: float = 0.5,
        alpha: float = 2.5,
        reward_normalization: bool = False,
        estimation_step: int = 1,
        *,
        pull: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            actor,
            actor_optim,
            critic1,
            critic1_optim,
            critic2,
            critic2_optim,
            tau=tau,
            gamma=gamma,
            exploration_noise=exploration_noise,
            policy_noise=policy_noise,
            update_actor_freq=update_actor_freq,
            noise_clip=noise_clip,
            reward_normalization=reward_normalization,
            estimation_step=estimation_step,
            **kwargs,
        )
        if not (alpha >= 0 and (pull or 0) >= 0):
            raise UsageError(f"alpha and pull must be 0 or more, got {alpha} and {pull}")
        self._alpha, self._pull = alpha, pull

    def loss_of_actor(self, t: Transitions) -> Loss:
        act = self(t.batch()).act
        q = self.critic1(t.obs, act)
        imitation = mse_loss(act, sent(t.act, act.device, act.dtype).view_as(act))
        if self._pull is None:
            return Loss(imitation - self._alpha * q.mean() / (q.detach().abs().mean() + _TINY))
        return Loss(imitation - 2 * self._pull * q.mean() / (self._mean_slope(t, act) + _TINY))

    @torch.enable_grad()
    def _mean_slope(self, t: Transitions, act: Tensor) -> Tensor:
        """Summed over the action's axes, as the squared error is averaged over them."""
        probe = act.detach().requires_grad_()
        (slope,) = torch.autograd.grad(self.critic1(t.obs, probe).sum(), probe)
        return slope.abs().sum() / len(slope)

    def _next_action(self, t: Transitions) -> Tensor:
        """The data says nothing of actions that the env would clip."""
        act = super()._next_action(t)
        is_clipped = self.action_bound_method == "clip" and self.action_space is not None
        return act.clamp(-1, 1) if is_clipped else act
