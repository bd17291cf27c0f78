"""Soft actor-critic (Haarnoja et al. 2018), with a fixed or a learned temperature."""

from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.overrides import stock
from mylib.data.transitions import Transitions
from mylib.engine.plans import ContinuousForm
from mylib.optim import Objective
from mylib.policy.continuous.base import Noise, TwinCriticPolicy
from mylib.policy.continuous.soft import SoftPolicy
from mylib.policy.parts.temperature import Alpha


@stock
@recorded
class SACPolicy(SoftPolicy, TwinCriticPolicy):
    """A Gaussian actor, squashed by tanh, seeks the lower of two critics plus its own entropy.

    Other arguments are those of `DDPGPolicy`.

    Args:
        actor: gives `(mu, sigma)` and a state, as `ActorProb` does.
        alpha: the temperature, by which entropy is weighed. To learn it, give a target entropy,
            a tensor that holds log alpha, and that tensor's optimiser.
        deterministic_eval: in eval mode, act with tanh(mu).

    Examples:
        >>> actor = continuous.ActorProb(Net(3, hidden_sizes=[64]), 1, unbounded=True)
        >>> critics = [continuous.Critic(Net(3, 1, [64], concat=True)) for _ in range(2)]
        >>> pairs = [(net, torch.optim.Adam(net.parameters())) for net in (actor, *critics)]
        >>> torques = gym.spaces.Box(-2, 2, (1,))
        >>> policy = SACPolicy(*pairs[0], *pairs[1], *pairs[2], alpha=0.2, action_space=torques)
        >>> policy(Batch(obs=torch.zeros(5, 3), info={})).act.shape
        torch.Size([5, 1])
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
        alpha: Alpha = 0.2,
        reward_normalization: bool = False,
        estimation_step: int = 1,
        exploration_noise: Noise = None,
        deterministic_eval: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            tau,
            exploration_noise,
            gamma=gamma,
            n_step=estimation_step,
            reward_normalization=reward_normalization,
            **kwargs,
        )
        self._adopt_actor(actor, actor_optim, alpha, deterministic_eval)
        self._adopt_critics(critic1, critic1_optim, critic2, critic2_optim)

    def next_value_of(self, t: Transitions) -> Tensor:
        """Q − alpha log π, for a drawn action."""
        drawn = self(t.following(), input="obs_next")
        value = self._critic_set().least_target(t.obs_next, drawn.act)
        return value - self._temperature.times(drawn.log_prob.ravel())

    def list_objectives(self) -> list[Objective]:
        return [*self._critic_set().objectives(), *self._actor_objectives()]

    def _value_to_seek(self, obs: Any, act: Tensor) -> Tensor:
        return self._critic_set().least(obs, act)

    def _learning_form(self) -> ContinuousForm | None:
        if not self._draws_actions():
            return None
        temperature = self._temperature
        return ContinuousForm(
            written_for=SACPolicy,
            actor=self.actor,
            actor_optim=self.actor_optim,
            critics=self._critic_set(),
            tau=self.tau,
            alpha=temperature.log_alpha if temperature.is_learned else temperature.alpha,
            alpha_optim=temperature.optim,
            target_entropy=temperature.target_entropy if temperature.is_learned else 0.0,
            rng=self._draws.learning,
        )
