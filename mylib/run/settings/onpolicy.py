"""The settings of scripts that train PPO or A2C."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import torch
from torch import nn

from mylib.core import LinearSchedule
from mylib.net.memory import Memory
from mylib.policy import A2CPolicy, PPOPolicy
from mylib.run.settings.base import RunSettings, class_for, stop_fn_for
from mylib.run.settings.roles import (
    DISCOUNTS,
    Fraction,
    Goal,
    NonNegative,
    Positive,
    Search,
    Stopping,
    Training,
    needs,
)

_Type = TypeVar("_Type")
_ForPPO = Annotated[Training[_Type], needs("algo", "ppo", "gail")]


@dataclass(frozen=True)
class OnPolicySettings(RunSettings):
    """Steps are summed over envs. The defaults are Stable-Baselines3's, but for the eight envs."""

    # the algorithm; a2c has no clipping, and so makes one pass over a rollout
    algo: Literal["ppo", "a2c"] = "ppo"
    optimizer: Training[Literal["adam", "rmsprop"]] = "adam"  # the optimiser, whose epsilon is 1e-5
    lr: Annotated[Training[NonNegative[float]], Search("log:1e-4:3e-3")] = 3e-4  # learning rate
    # a separate learning rate for the weights that only the critic has
    critic_lr: Training[NonNegative[float] | None] = None
    lr_decay: Training[bool] = False  # lower the learning rates linearly, to 0 after --epoch
    gamma: Annotated[Training[Fraction], DISCOUNTS] = 0.99  # the discount factor
    # GAE's lambda, from 0, which trusts the critic, to 1, which trusts the rewards
    gae_lambda: Annotated[Training[Fraction], Search("0.8,0.9,0.95,1")] = 0.95
    vf_coef: Training[NonNegative[float]] = 0.5  # the weight of the value loss
    # the weight of the entropy bonus
    ent_coef: Annotated[Training[NonNegative[float]], Search("log:1e-4:3e-2")] = 0.0
    max_grad_norm: Training[Positive[float] | None] = 0.5  # the norm to which gradients are clipped
    # clip the actor's and the critic's gradients separately
    clip_apart: Annotated[Training[bool], needs("max_grad_norm")] = False
    # ppo: the clipping range of the probability ratio
    eps_clip: Annotated[_ForPPO[NonNegative[float]], Search("0.1:0.3")] = 0.2
    clip_decay: _ForPPO[bool] = False  # ppo: lower --eps-clip linearly, to 0 after --epoch
    value_clip: _ForPPO[bool] = False  # ppo: also clip the change in the value, by --eps-clip
    norm_adv: _ForPPO[bool] = True  # ppo: standardise each minibatch's advantages
    # ppo: end an update once the KL divergence is 1.5 times this
    target_kl: _ForPPO[Positive[float] | None] = None
    scale_rewards: bool = False  # divide rewards by the standard deviation of the discounted return
    # treat the time limit as a termination, and do not bootstrap from it
    truncation_is_terminal: Training[bool] = False
    # the width of an LSTM that the actor and the critic share; 0 uses none
    memory_size: NonNegative[int] = 0
    # the most steps that the LSTM is trained through
    sequence_length: Annotated[Training[Positive[int] | None], needs("memory_size")] = None
    # the initial standard deviation of noisy hidden layers; 0 uses plain layers
    noisy_std: NonNegative[float] = 0.0
    greedy_test: bool = False  # take the likeliest action in tests, and not a sampled one
    training_num: Training[Positive[int]] = 8  # envs to train on
    step_per_collect: Training[Positive[int]] = 2048  # steps in a rollout
    # passes over each rollout, which PPO's paper calls epochs
    repeat_per_collect: Training[Positive[int]] = 10
    batch_size: Training[Positive[int]] = 64  # transitions in each minibatch
    step_per_epoch: Training[Positive[int]] = 10_240  # steps between tests
    # stop once a test's mean return reaches this; by default, the env's threshold
    stop_reward: Goal = None
    # the number of tests that must have reached --stop-reward
    stop_count: Stopping[Positive[int]] = 1
    # skip tests until the training episodes' mean return reaches this
    test_from_reward: Goal = None

    def make_policy(
        self,
        actor: nn.Module,
        critic: nn.Module,
        policy_class: type[A2CPolicy] | None = None,
        **options: Any,
    ) -> A2CPolicy:
        """`algo` on `device`, with its optimiser. `options` are more keywords for the policy.

        `policy_class` is `PPOPolicy` or `A2CPolicy`, as `algo` says, or your own subclass of it.
        """
        actors = dict.fromkeys(actor.to(self.device).parameters())
        critics = [one for one in critic.to(self.device).parameters() if one not in actors]
        critic_lr = self.lr if self.critic_lr is None else self.critic_lr
        groups: Any = [{"params": [*actors, *critics]}]
        if self.clip_apart or critic_lr != self.lr:
            groups = [{"params": list(actors)}, {"params": critics, "lr": critic_lr}]
        kind = torch.optim.Adam if self.optimizer == "adam" else torch.optim.RMSprop
        if is_clipped := self.algo in ("ppo", "gail"):
            options |= dict(
                eps_clip=self.eps_clip,
                value_clip=self.value_clip,
                advantage_normalization=self.norm_adv,
                target_kl=self.target_kl,
            )
        remembers = any(isinstance(part, Memory) for part in actor.modules())
        policy = class_for(policy_class, PPOPolicy if is_clipped else A2CPolicy)(
            actor,
            critic,
            kind(groups, lr=self.lr, eps=1e-5),
            discount_factor=self.gamma,
            gae_lambda=self.gae_lambda,
            vf_coef=self.vf_coef,
            ent_coef=self.ent_coef,
            max_grad_norm=self.max_grad_norm,
            clip_apart=self.clip_apart and self.max_grad_norm is not None,
            scale_rewards=self.scale_rewards,
            truncation_is_terminal=self.truncation_is_terminal,
            sequence_length=self.sequence_length if remembers else None,
            deterministic_eval=self.greedy_test,
            **options,
        )
        return policy.to(self.device)

    def anneal(self, policy: A2CPolicy, env_step: int) -> None:
        """For a trainer's `train_fn`: follow `lr_decay` and `clip_decay`."""
        left = LinearSchedule(1, 0, self.epoch * self.step_per_epoch)(env_step)
        for group in policy.optim.param_groups if self.lr_decay else ():
            group["lr"] = left * group.setdefault("initial_lr", group["lr"])
        if self.clip_decay and isinstance(policy, PPOPolicy):
            policy.set_eps_clip(left * self.eps_clip)

    def trainer_options(self, threshold: float | None) -> dict[str, Any]:
        """The counts and the stopping rule of an `OnpolicyTrainer`, given the env's own goal."""
        return dict(
            max_epoch=self.epoch,
            step_per_epoch=self.step_per_epoch,
            step_per_collect=self.step_per_collect,
            repeat_per_collect=self.repeat_per_collect,
            batch_size=self.batch_size,
            episode_per_test=self.test_num,
            stop_fn=stop_fn_for(self, self.stop_reward, threshold),
            stop_count=self.stop_count,
            test_in_train=False,
            test_from_reward=self.test_from_reward if self.early_stop else None,
        )

    def rollout_rows(self) -> int:
        """The size of a buffer that holds one rollout."""
        return -(-self.step_per_collect // self.training_num) * self.training_num
