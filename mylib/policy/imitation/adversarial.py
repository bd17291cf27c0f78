"""Generative adversarial imitation learning (Ho and Ermon 2016)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn.functional import one_hot, softplus
from torch.optim import Optimizer

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.torch_internals import device_of
from mylib.data import Batch, ReplayBuffer, to_numpy
from mylib.engine.plans import GradientForm
from mylib.net.continuous import Critic
from mylib.net.masks import features_of
from mylib.optim.step import descend
from mylib.policy.gradient.ppo import PPOPolicy


@stock
@recorded
class GAILPolicy(PPOPolicy):
    """PPO whose reward is how well it passes for an expert, as a discriminator judges that.

    The env's rewards play no part. Its own are always positive, which favours long episodes.
    Other arguments are those of `PPOPolicy`.

    Args:
        expert_buffer: the expert's rows, with actions as this policy stores them.
        disc_net: from a state joined to an action, gives the logit [B, 1] of being the expert's.
            A discrete action is one-hot.
        disc_update_num: steps of `disc_optim` for each rollout.
    """

    _stored_keys = {"disc_optim": "disc_optim"}

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        optim: Optimizer,
        dist_fn: Callable[..., Any] | None,
        expert_buffer: ReplayBuffer,
        disc_net: nn.Module,
        disc_optim: Optimizer,
        disc_update_num: int = 4,
        eps_clip: float = 0.2,
        dual_clip: float | None = None,
        value_clip: bool = False,
        advantage_normalization: bool = True,
        recompute_advantage: bool = False,
        **kwargs: Any,
    ) -> None:
        clips = eps_clip, dual_clip, value_clip, advantage_normalization, recompute_advantage
        super().__init__(actor, critic, optim, dist_fn, *clips, **kwargs)
        if disc_update_num < 1 or self._bonus is not None:
            raise UsageError("GAILPolicy needs a disc_update_num of at least 1, and takes no bonus")
        self.disc_net, self.disc_optim, self.disc_update_num = disc_net, disc_optim, disc_update_num
        self.expert_buffer = expert_buffer

    def disc(self, batch: Batch) -> Tensor:
        """The discriminator's logits [B, 1]."""
        obs, act = features_of(batch.obs), sent(batch.act, device_of(self))
        if isinstance(self.action_space, spaces.Discrete):
            act = one_hot(act.long().ravel(), int(self.action_space.n))
        elif self.action_bound_method == "clip":  # or the noise alone would give the policy away
            act = act.clamp(-1, 1)
        if isinstance(self.disc_net, Critic):
            return self.disc_net(obs, act)
        return self.disc_net(
            torch.cat([sent(x, act.device).float().flatten(1) for x in (obs, act)], 1)
        )

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        with torch.no_grad():
            batch.rew = to_numpy(softplus(self.disc(batch))).ravel().astype(float)
        return super().process_fn(batch, buffer, indices)

    def learn(  # type: ignore[override]
        self, batch: Batch, batch_size: int, repeat: int, **kwargs: Any
    ) -> dict[str, Any]:
        rng, rows = self._draws.learning, Batch(obs=batch.obs, act=batch.act)
        expert_rows, reports = self.expert_buffer.sample_indices(0), []
        for part in np.array_split(
            rng.permutation(len(rows)), min(self.disc_update_num, len(rows))
        ):
            shown = self.expert_buffer.read_fields(
                rng.choice(expert_rows, len(part)), ("obs", "act")
            )
            own, expert = self.disc(rows[part]), self.disc(shown)
            losses = {"loss/disc": softplus(own).mean() + softplus(-expert).mean()}
            losses["stats/acc_pi"] = (own < 0).float().mean()
            losses["stats/acc_exp"] = (expert > 0).float().mean()
            reports.append(descend(self.disc_optim, losses, shown)())
        figures = {key: [report[key] for report in reports] for key in reports[0]}
        return super().learn(batch, batch_size, repeat, **kwargs) | figures

    def _learning_form(self) -> GradientForm:
        return super()._learning_form()._replace(written_for=GAILPolicy)
