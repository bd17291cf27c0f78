"""Deep Q-learning (Mnih et al. 2015), with double Q (van Hasselt et al. 2016)."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import has_hooks, is_stock, runs_as_written, stock
from mylib.core.rng import new_generator
from mylib.data import Batch, ReplayBuffer, to_numpy
from mylib.data.batch import wrap
from mylib.env.actions import require_legal_action
from mylib.net.noisy import noisy_layers
from mylib.net.optimize import clear_gradients, step_if_finite, weighted_mean
from mylib.net.plain import parts_of
from mylib.policy.base import BasePolicy
from mylib.policy.choices import (
    at_actions,
    features_and_mask,
    info_of,
    mask_of,
    masked,
    require_discrete,
)
from mylib.policy.staging import compiled, placed
from mylib.policy.targets import check_target_settings, read_next
from mylib.policy.value import ahead, by_hand


@stock
class DQNPolicy(BasePolicy):
    """Learns Q(s, a) from n-step targets, and acts greedily on it.

    An observation with the keys `obs` and `mask` feeds `obs` to the model and limits every choice
    of action to the mask. If the model has `NoisyLinear` layers, each update redraws their noise.

    Args:
        model: `model(obs, state=, info=)` gives the values [B, A] and a state.
        estimation_step: the n of the n-step targets.
        target_update_freq: updates between copies to the target network; 0 means none is used.
        is_double: the online network picks the next action, and the target network values it.
        clip_loss_grad: use the Huber loss in place of the squared error.
        tau: the fraction of the way that a copy moves the target network. For soft updates, give
            a small one and `target_update_freq=1`.
        average_updates: if above 0, eval mode acts with a moving average of the weights over
            about this many updates, which is free of the last few steps' noise.
    """

    _target_networks = ("model_old", "model_average")
    _can_compile = True
    max_action_num: int  # known once the model has been called

    def __init__(
        self,
        model: nn.Module,
        optim: torch.optim.Optimizer,
        discount_factor: float = 0.99,
        estimation_step: int = 1,
        target_update_freq: int = 0,
        reward_normalization: bool = False,
        is_double: bool = True,
        clip_loss_grad: bool = False,
        *,
        tau: float = 1.0,
        average_updates: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_target_settings(discount_factor, estimation_step, reward_normalization, tau)
        if min(target_update_freq, average_updates) < 0:
            raise UsageError("target_update_freq and average_updates must be 0 or more")
        if tau < 1 and target_update_freq < 1:
            raise UsageError(f"tau={tau} needs a target network: set target_update_freq=1")
        self.model = model
        self.optim = optim
        self.eps = 0.0
        self._copied_share = tau
        # Subclasses written for Tianshou use these names.
        self._gamma = discount_factor
        self._n_step = estimation_step
        self._target = target_update_freq > 0
        self._freq = target_update_freq
        self._iter = 0
        self._rew_norm = False
        self._is_double = is_double
        self._clip_loss_grad = clip_loss_grad
        if self._target:
            self.model_old = copy.deepcopy(model).eval()
        self._target_copies = 0
        self._average_updates = average_updates
        if average_updates > 0:
            self.model_average = copy.deepcopy(model).eval()
        # Two streams, so that how often we test does not change how we train.
        self._train_rng, self._test_rng = new_generator(), new_generator()
        self._noise_rng = new_generator() if noisy_layers(model) else None
        self._wake_target_noise()
        if self.action_space is not None:
            self._check_action_space(self.action_space)

    def set_eps(self, eps: Any) -> None:
        """Set the chance that `exploration_noise` replaces an action with a random one."""
        self.eps = eps

    def sync_weight(self) -> None:
        """Move the target network `tau` of the way to the online one."""
        if self._copied_share < 1:
            self._follow(self.model_old, self.model, self._copied_share)
        else:
            self.model_old.load_state_dict(self.model.state_dict())
        self._target_copies += 1

    def train(self, mode: bool = True) -> "DQNPolicy":
        super().train(mode)
        self._wake_target_noise()
        return self

    def forward(
        self,
        batch: Batch,
        state: Any = None,
        model: str | None = None,
        input: str = "obs",
        **kwargs: Any,
    ) -> Batch:
        """The model's output as `logits`, the greedy `act`, and the model's new `state`.

        `model` names the network to use, by default the one that acts.
        """
        result = self._evaluate(batch, state, model, input)
        return Batch(**vars(result) | {"act": to_numpy(result.act)})

    def compute_q_value(self, logits: Tensor, mask: np.ndarray | None) -> Tensor:
        """Action values [B, A] from the model's output, with illegal actions below all others."""
        return masked(logits, mask)

    def exploration_noise(self, act: Any, batch: Batch) -> Any:
        """ε-greedy: with chance `eps`, a uniformly drawn legal action."""
        eps = self._eps_for(batch)
        if not isinstance(act, np.ndarray) or not np.count_nonzero(eps > 0):
            return act
        rng = self._train_rng if self.training else self._test_rng
        preference = rng.random((len(act), self.max_action_num))
        if (mask := mask_of(batch.obs)) is not None:
            preference += mask != 0
        return np.where(rng.random(len(act)) < eps, preference.argmax(1), act)

    def update(
        self, sample_size: int, buffer: ReplayBuffer | None, **kwargs: Any
    ) -> dict[str, Any]:
        if buffer is None or not ahead.applies(self, buffer):
            return super().update(sample_size, buffer, **kwargs)
        return ahead.prepare(self, buffer, sample_size)()  # reads only the fields that it uses

    def process_fn(self, batch: Batch, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        def value(buffer: ReplayBuffer, rows: np.ndarray) -> Tensor:
            return self._bootstrap(batch, self._target_q(buffer, rows))

        return self.compute_nstep_return(batch, buffer, indices, value, self._gamma, self._n_step)

    def learn(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        if self._target and self._iter % self._freq == 0:
            self.sync_weight()
        if self._noise_rng is not None:
            for layer in noisy_layers(self.model, self._modules.get("model_old")):
                layer.sample(self._noise_rng)
        losses = self._descend(self.optim, batch)
        self._iter += 1
        if self._average_updates > 0:
            self._follow(self.model_average, self.model, 1 / self._average_updates)
        return losses

    def _eps_for(self, batch: Batch) -> Any:
        return self.eps

    def _wake_target_noise(self) -> None:
        """The target network is in eval mode, but its noisy layers follow the online ones."""
        for layer in noisy_layers(self._modules.get("model_old")):
            layer.train(self.training)

    def _network(self, name: str | None) -> nn.Module:
        averaged = self._average_updates > 0 and not self.training
        return getattr(self, name or ("model_average" if averaged else "model"))

    def _evaluate(self, batch: Batch, state: Any, model: str | None, input: str) -> Batch:
        """`forward`, with `act` left as a tensor."""
        features, mask = features_and_mask(batch, input)
        output = self._run(model, features, state, info_of(batch))
        q = self.compute_q_value(output["logits"].detach(), mask)
        vars(self)["max_action_num"] = q.shape[1]
        return wrap({**output, "act": q.argmax(1)})

    def _run(self, model: str | None, features: Any, state: Any, info: Any) -> dict[str, Any]:
        logits, state = self._network(model)(features, state=state, info=info)
        return {"logits": logits, "state": state}

    def _output(self, batch: Batch, model: str, input: str = "obs") -> Batch:
        """`forward` within an update, where fetching `act` from a GPU would stall it."""
        if is_stock(self, "forward") and not has_hooks(self):
            return self._evaluate(batch, None, model, input)
        return self(batch, model=model, input=input)

    def _descend(self, optim: torch.optim.Optimizer, batch: Batch) -> dict[str, float]:
        is_ours = runs_as_written(self, DQNPolicy) and self._compile_options is None
        plain = is_ours and by_hand.suits(batch)
        if not (parts := plain and parts_of(self.model)):
            return super()._descend(optim, batch)
        clear_gradients(optim)
        loss = by_hand.backward(parts, batch, self._clip_loss_grad)
        return step_if_finite(optim, {"loss": loss}, batch)()

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": self._mean_td_loss(self._output(batch, "model"), batch)}

    def _mean_td_loss(self, output: Batch, batch: Batch) -> Tensor:
        """Weighs the rows by `batch.weight`, and leaves their new priorities in its place."""
        losses, priorities = self._td_loss(output, batch)
        loss = weighted_mean(losses, batch)
        batch.weight = priorities.detach()
        return loss

    def _td_loss(self, output: Batch, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss [B] and the priority [B], given the online network's `forward`."""
        q = at_actions(output.logits, batch.act).flatten()
        returns = sent(batch.returns, q.device, q.dtype).flatten()
        loss = nn.functional.huber_loss if self._clip_loss_grad else nn.functional.mse_loss
        return loss(q, returns, reduction="none"), returns - q

    def _target_q(self, buffer: ReplayBuffer, indices: np.ndarray) -> Tensor:
        rows = placed(self, self._read_next(buffer, indices), "obs_next")
        return compiled(self, self._next_value)(rows, None)

    def _bootstrap(self, batch: Batch, next_value: Tensor) -> Tensor:
        """What a return discounts and adds after its rewards, given `_next_value`."""
        return next_value

    def _target_is_frozen(self) -> bool:
        """Whether, between copies, the target network always gives the same for the same rows."""
        return self._target and self._noise_rng is None

    def _read_next(self, buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
        rows = read_next(self, buffer, indices)
        if (mask := mask_of(rows.obs_next)) is not None:
            require_legal_action(mask[self.value_mask(buffer, indices)])
        return rows

    def _next_value(self, rows: Batch, valued: Batch | None) -> Tensor:
        """The target network's output for the best next action. `valued` is its `forward`."""
        if valued is None:
            valued = self._output(rows, "model_old" if self._target else "model", "obs_next")
        double = self._is_double and self._target
        chooser = self._output(rows, "model", "obs_next") if double else valued
        return at_actions(valued.logits, chooser.act)

    def _check_action_space(self, space: spaces.Space[Any]) -> None:
        require_discrete(self, space)

    def _plan_updates(self, buffer: ReplayBuffer, in_flight: int) -> Any:
        return ahead.plan(self, buffer, in_flight)
