"""Deep deterministic policy gradients (Lillicrap et al. 2016)."""

from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.overrides import stock
from mylib.data.transitions import Transitions
from mylib.engine.plans import ContinuousForm
from mylib.optim import Loss, Objective
from mylib.policy.continuous.base import ContinuousPolicy, Noise
from mylib.policy.parts.critics import Critic, Critics
from mylib.policy.parts.target import Target, target_copy


@stock
@recorded
class DDPGPolicy(ContinuousPolicy):
    """A critic learns Q(s, a) from n-step targets, and an actor climbs it.

    The actor's actions, which the buffer stores, run from -1 to 1. Given `action_space=`, they
    are clipped to that range and scaled to the env's.

    Args:
        actor: `actor(obs, state=, info=)` gives actions [B, D] and a state.
        critic: `critic(obs, act)` gives values [B, 1].
        tau: the fraction of the way that an update moves the target networks.
        exploration_noise: added by a collector that explores; by default, Gaussian of σ 0.1.
        estimation_step: the n of the n-step targets.

    Examples:
        >>> actor = continuous.Actor(Net(state_shape=3, hidden_sizes=[64]), action_shape=1)
        >>> critic = continuous.Critic(Net(3, 1, hidden_sizes=[64], concat=True))
        >>> pairs = [(net, torch.optim.Adam(net.parameters())) for net in (actor, critic)]
        >>> policy = DDPGPolicy(*pairs[0], *pairs[1], action_space=gym.spaces.Box(-2, 2, (1,)))
        >>> policy(Batch(obs=torch.zeros(5, 3), info={})).act.shape
        torch.Size([5, 1])
    """

    _stored_keys = {"critic_optim": "critic_optim"}

    def __init__(
        self,
        actor: nn.Module | None,
        actor_optim: Optimizer | None,
        critic: nn.Module | None,
        critic_optim: Optimizer | None,
        tau: float = 0.005,
        gamma: float = 0.99,
        exploration_noise: Noise = "default",
        reward_normalization: bool = False,
        estimation_step: int = 1,
        action_scaling: bool | None = None,
        action_bound_method: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            tau,
            exploration_noise,
            action_scaling,
            action_bound_method,
            gamma=gamma,
            n_step=estimation_step,
            reward_normalization=reward_normalization,
            **kwargs,
        )
        # As in Tianshou, a subclass may give None, and set networks of its own.
        self._has_actor, self._has_critic = actor is not None, critic is not None
        self.actor_optim, self.critic_optim = actor_optim, critic_optim  # type: ignore[assignment]
        if actor is not None:
            self.actor, self.actor_old = actor, target_copy(actor)
        if critic is not None:
            self.critic, self.critic_old = critic, target_copy(critic)

    def next_value_of(self, t: Transitions) -> Tensor:
        act = self(t.following(), model="actor_old", input="obs_next").act
        return self._critic_set().least_target(t.obs_next, act)

    def loss_of_actor(self, t: Transitions) -> Loss:
        return Loss(-self.critic(t.obs, self(t.batch()).act).mean())

    def list_objectives(self) -> list[Objective]:
        actor = Objective("loss/actor", self.loss_of_actor, self.actor_optim, own_only=True)
        return [*self._critic_set().objectives(), actor]

    def _critic_set(self) -> Critics:
        if not self._has_critic:
            return Critics()
        return Critics([Critic("critic", self.critic, self.critic_old, self.critic_optim)])  # type: ignore[arg-type]

    def _followers(self) -> list[Target]:
        actor = [Target(self.actor_old, self.actor, self.tau)] if self._has_actor else []
        return actor + super()._followers()

    def _learning_form(self) -> ContinuousForm | None:
        if not (self._has_actor and self._has_critic):
            return None
        critics = self._critic_set()
        return ContinuousForm(
            DDPGPolicy, self.actor, self.actor_optim, critics, self.tau, self.actor_old
        )
