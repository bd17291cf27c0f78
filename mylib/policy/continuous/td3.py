"""Twin delayed DDPG (Fujimoto et al. 2018)."""

from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data.transitions import Transitions
from mylib.engine.plans import Blur, ContinuousForm
from mylib.optim import Loss, Objective
from mylib.policy.continuous.base import Noise, TwinCriticPolicy
from mylib.policy.parts.alias import Alias
from mylib.policy.parts.draws import Draws
from mylib.policy.parts.target import Target, target_copy


@stock
@recorded
class TD3Policy(TwinCriticPolicy):
    """DDPG whose targets take the lower of two critics, at a blurred action.

    Other arguments are those of `DDPGPolicy`.

    Args:
        policy_noise: the deviation of the noise on a target's action.
        update_actor_freq: updates between those that also move the actor and the targets.
        noise_clip: the bound of that noise, or 0 for none.

    Examples:
        >>> actor = continuous.Actor(Net(state_shape=3, hidden_sizes=[64]), action_shape=1)
        >>> critics = [continuous.Critic(Net(3, 1, [64], concat=True)) for _ in range(2)]
        >>> pairs = [(net, torch.optim.Adam(net.parameters())) for net in (actor, *critics)]
        >>> torques = gym.spaces.Box(-2, 2, (1,))
        >>> policy = TD3Policy(*pairs[0], *pairs[1], *pairs[2], action_space=torques)
        >>> policy(Batch(obs=torch.zeros(5, 3), info={})).act.shape
        torch.Size([5, 1])
    """

    _cnt = Alias("_update_count")
    _stored_keys = {"last_actor_loss": "_last", "draws": "_draws"}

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
        reward_normalization: bool = False,
        estimation_step: int = 1,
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
        if update_actor_freq < 1:
            raise UsageError(f"update_actor_freq must be at least 1, got {update_actor_freq}")
        self.actor, self.actor_old, self.actor_optim = actor, target_copy(actor), actor_optim
        self._adopt_critics(critic1, critic1_optim, critic2, critic2_optim)
        self._policy_noise, self._noise_clip = policy_noise, noise_clip
        self._freq, self._last, self._draws = update_actor_freq, 0.0, Draws()

    def next_value_of(self, t: Transitions) -> Tensor:
        return self._critic_set().least_target(t.obs_next, self._next_action(t))

    def loss_of_actor(self, t: Transitions) -> Loss:
        return Loss(-self.critic1(t.obs, self(t.batch()).act).mean())

    def list_objectives(self) -> list[Objective]:
        actor = Objective(
            "loss/actor", self.loss_of_actor, self.actor_optim, every=self._freq, own_only=True
        )
        return [*self._critic_set().objectives(), actor]

    def _next_action(self, t: Transitions) -> Tensor:
        act = self(t.following(), model="actor_old", input="obs_next").act
        noise, bound = self._draws.normal(self, act) * self._policy_noise, self._noise_clip
        return act + (noise.clamp(-bound, bound) if bound > 0 else noise)

    def _after_steps(self) -> None:
        if self._update_count % self._freq == 0:
            self.sync_weight()

    def _reported(self, figures: dict[str, float]) -> dict[str, float]:
        self._last = figures.get("loss/actor", self._last)
        return {"loss/actor": self._last} | figures

    def _followers(self) -> list[Target]:
        return [Target(self.actor_old, self.actor, self.tau), *super()._followers()]

    def _learning_form(self) -> ContinuousForm:
        return ContinuousForm(
            written_for=TD3Policy,
            actor=self.actor,
            actor_optim=self.actor_optim,
            critics=self._critic_set(),
            tau=self.tau,
            actor_target=self.actor_old,
            actor_period=self._freq,
            target_noise=Blur(self._policy_noise, self._noise_clip),
            rng=self._draws.learning,
        )
