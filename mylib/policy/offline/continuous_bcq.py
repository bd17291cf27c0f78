"""Batch-constrained Q-learning (Fujimoto et al. 2019) for continuous actions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.torch_internals import device_of
from mylib.data import Batch
from mylib.data.transitions import Transitions
from mylib.losses import gaussian_kl
from mylib.net.proposals import CODE_BOUND
from mylib.optim import Loss, Objective
from mylib.policy.continuous.base import TwinCriticPolicy
from mylib.policy.parts.critics import Critic, Critics
from mylib.policy.parts.draws import Draws
from mylib.policy.parts.target import Target, require_fractions, target_copy


@stock
@recorded
class BCQPolicy(TwinCriticPolicy):
    """A VAE proposes actions like the data's, an actor adjusts them, and a critic picks the best.

    Actions are in the data's own units, unless `action_scaling` is set.

    Args:
        actor: `actor(obs, act)` gives the adjusted actions, as `Perturbation` does.
        vae: a `continuous.VAE`, or one that is called like it.
        lmbda: a target is this much the lower critic's value, and the rest the higher one's.
        forward_sampled_times: the proposals for each action that is taken. In eval mode their codes
            are always the same, so that a state always gives the same action.
        num_sampled_action: the proposals for each target.
        state_encoder: turns observations into the vectors that every network is given. It is not
            trained. Without one, they must be vectors already.
    """

    _stored_keys = {"vae_optim": "vae_optim", "draws": "_draws"}
    _codes: Tensor

    def __init__(
        self,
        actor: nn.Module,
        actor_optim: Optimizer,
        critic1: nn.Module,
        critic1_optim: Optimizer,
        critic2: nn.Module,
        critic2_optim: Optimizer,
        vae: Any,
        vae_optim: Optimizer,
        device: Any = "cpu",
        gamma: float = 0.99,
        tau: float = 0.005,
        lmbda: float = 0.75,
        forward_sampled_times: int = 100,
        num_sampled_action: int = 10,
        *,
        state_encoder: nn.Module | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(tau, None, **{"action_scaling": False, **kwargs}, gamma=gamma, n_step=1)
        require_fractions(lmbda=lmbda)
        if min(forward_sampled_times, num_sampled_action) < 1:
            raise UsageError("forward_sampled_times and num_sampled_action must be at least 1")
        self.actor, self.actor_target, self.actor_optim = actor, target_copy(actor), actor_optim
        self.critic1, self.critic1_target = critic1, target_copy(critic1)
        self.critic2, self.critic2_target = critic2, target_copy(critic2)
        self.critic1_optim, self.critic2_optim = critic1_optim, critic2_optim
        self.vae, self.vae_optim, self.device, self.lmbda = vae, vae_optim, device, lmbda
        self.forward_sampled_times, self.num_sampled_action = (
            forward_sampled_times,
            num_sampled_action,
        )
        codes = torch.randn(
            forward_sampled_times, vae.latent_dim, generator=torch.Generator().manual_seed(0)
        )
        self.register_buffer("_codes", codes, persistent=False)
        self.state_encoder, self._draws = state_encoder, Draws()

    def forward(self, batch: Batch, state: Any = None, **_: Any) -> Batch:  # type: ignore[override]
        obs, count = self._states(batch.obs), self.forward_sampled_times
        repeated = obs.repeat_interleave(count, 0)
        codes = None if self.training else sent(self._codes, obs.device).repeat(obs.shape[0], 1)
        act = self.actor(repeated, self._proposals(repeated, codes))
        best = self.critic1(repeated, act).view(-1, count).argmax(1)
        chosen = act.view(-1, count, act.shape[1]).take_along_dim(best[:, None, None], 1)
        return Batch(act=self._shaped(chosen.squeeze(1)), state=state)

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> Any:
        unknown = super().log_prob_of(act, result, batch, explored)
        return unknown * float("nan") if self.training else unknown

    def next_value_of(self, t: Transitions) -> Tensor:
        obs = self._states(t.obs_next).repeat_interleave(self.num_sampled_action, 0)
        act = self.actor_target(obs, self._proposals(obs))
        low, high = torch.stack([one.target(obs, act) for one in self._critic_set()]).aminmax(dim=0)
        values = self.lmbda * low + (1 - self.lmbda) * high
        return values.view(-1, self.num_sampled_action).amax(1)

    def loss_of_vae(self, t: Transitions) -> Loss:
        obs, act = self._states(t.obs), self._vectors(t.act)
        noise = self._draws.normal(self, obs.new_empty(len(obs), self.vae.latent_dim))
        mean, std = self.vae.encode(obs, act)
        error = self.vae.decode(obs, mean + std * noise) - act
        divergence = gaussian_kl(mean, 2 * std.log()) / mean.shape[1]
        return Loss(t.mean(error.square().mean(1) + divergence / 2))

    def loss_of_actor(self, t: Transitions) -> Loss:
        obs = self._states(t.obs)
        return Loss(-self.critic1(obs, self.actor(obs, self._proposals(obs).detach())).mean())

    def list_objectives(self) -> list[Objective]:
        actor = Objective("loss/actor", self.loss_of_actor, self.actor_optim, own_only=True)
        vae = Objective("loss/vae", self.loss_of_vae, self.vae_optim)
        critics = [
            one._replace(loss=partial(self._on_states, one.loss))
            for one in self._critic_set().objectives()
        ]
        return [vae, *critics, actor]

    def _proposals(self, obs: Tensor, codes: Tensor | None = None) -> Tensor:
        if codes is None:
            codes = self._draws.normal(self, obs.new_empty(len(obs), self.vae.latent_dim))
        return self.vae.decode(obs, codes.clamp(-CODE_BOUND, CODE_BOUND))

    def _on_states(self, loss_of: Callable[[Transitions], Loss], t: Transitions) -> Loss:
        return loss_of(t._replace(obs=self._states(t.obs)))

    def _states(self, obs: Any) -> Tensor:
        encoder = self.state_encoder
        return self._vectors(obs) if encoder is None else encoder(obs)[0].detach()

    def _vectors(self, rows: Any) -> Tensor:
        return sent(rows, device_of(self), torch.float32).flatten(1)

    def _critic_set(self) -> Critics:
        first = Critic("critic1", self.critic1, self.critic1_target, self.critic1_optim)
        second = Critic("critic2", self.critic2, self.critic2_target, self.critic2_optim)
        return Critics((first, second))

    def _followers(self) -> list[Target]:
        return [Target(self.actor_target, self.actor, self.tau), *super()._followers()]

    def _acting_form(self) -> Any:
        return None
