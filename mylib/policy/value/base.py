"""What the methods that learn action values share: acting greedily, and a target network."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.devices import is_traced
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.rng import new_generator
from mylib.data import Batch, to_numpy
from mylib.data.batch import wrap
from mylib.data.transitions import Transitions
from mylib.engine.plans import FrozenTarget
from mylib.net.layers.noisy import noisy_layers
from mylib.net.masks import features_and_mask, features_of, masked
from mylib.net.reuse import call_once
from mylib.policy.parts.alias import Alias
from mylib.policy.parts.choices import EpsilonGreedy, info_of
from mylib.policy.parts.target import Target, require_fractions, target_copy
from mylib.policy.replay import ReplayPolicy


@stock
@recorded
class ValuePolicy(ReplayPolicy):
    """See `DQNPolicy`, which adds the target and the loss."""

    max_action_num: int  # known once the model has been called
    eps = Alias("_greedy.eps")
    _iter = Alias("_update_count")
    _passing_attributes = ("max_action_num",)
    _stored_keys = {
        "optim": "optim",
        "eps": "_greedy.eps",
        "train_rng": "_greedy.train_rng",
        "test_rng": "_greedy.test_rng",
        "noise_rng": "_noise_rng",
    }
    _optional_keys = ("eps",)

    def __init__(
        self,
        model: nn.Module,
        optim: torch.optim.Optimizer,
        target_update_freq: int,
        tau: float,
        average_updates: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_fractions(tau=tau)
        if min(target_update_freq, average_updates) < 0:
            raise UsageError("target_update_freq and average_updates must be 0 or more")
        if tau < 1 and target_update_freq < 1:
            raise UsageError(f"tau={tau} needs a target network: set target_update_freq=1")
        self.model, self.optim = model, optim
        self._target, self._freq = target_update_freq > 0, target_update_freq
        self._copied_share, self._target_copies, self._average_updates = tau, 0, average_updates
        if self._target:
            self.model_old = target_copy(model)
        if average_updates:
            self.model_average = target_copy(model)
        self._greedy = EpsilonGreedy()
        self._noise_rng = new_generator() if noisy_layers(model) else None
        self._wake_target_noise()
        if self.action_space is not None:
            self.check_action_space(self.action_space)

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
        features, mask = features_and_mask(batch, input)
        output = self._run(model, features, state, info_of(batch))
        q = self.compute_q_value(output["logits"].detach(), mask)
        self._note_count(q.shape[1])
        if isinstance(output["state"], (dict, list, tuple)):
            output["state"] = Batch(state=output["state"]).state
        return wrap({**output, "act": self._fetched(q.argmax(1), input)})

    def compute_q_value(self, logits: Tensor, mask: np.ndarray | None) -> Tensor:
        """Action values [B, A] from the model's output, with illegal actions below all others."""
        return masked(logits, mask)

    def set_eps(self, eps: Any) -> None:
        """Set the chance that `exploration_noise` replaces an action with a random one."""
        self._greedy.eps = eps

    def epsilon_greedy(self) -> EpsilonGreedy:
        return self._greedy

    def exploration_noise(self, act: Any, batch: Batch) -> Any:
        """ε-greedy: with chance `eps`, a uniformly drawn legal action."""
        if not isinstance(act, np.ndarray) or not np.count_nonzero(self._greedy.eps):
            return act
        return self._greedy.choose(act, self.max_action_num, batch, self.training)

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        if not explored:
            return np.zeros(len(act))
        return self._greedy.log_prob(act, to_numpy(result.act), self.max_action_num, batch)

    def sync_weight(self) -> None:
        """Move the target network `tau` of the way to the online one."""
        Target(self.model_old, self.model, self._copied_share).follow(self.soft_update)
        self._target_copies += 1

    def train(self, mode: bool = True) -> "ValuePolicy":
        super().train(mode)
        self._wake_target_noise()
        return self

    def _before_steps(self) -> None:
        if self._target and self._update_count % self._freq == 0:
            self.sync_weight()
        if self._noise_rng is not None:
            for layer in noisy_layers(self.model, self.model_old if self._target else None):
                layer.sample(self._noise_rng)

    def _after_steps(self) -> None:
        if self._average_updates:
            average = Target(self.model_average, self.model, 1 / self._average_updates)
            average.follow(self.soft_update)

    def _followers(self) -> list[Target]:
        nets = [self.model_old] if self._target else []
        nets += [self.model_average] if self._average_updates else []
        return [Target(net, self.model) for net in nets]

    def _wake_target_noise(self) -> None:
        """The target network is in eval mode, but its noisy layers follow the online ones."""
        for layer in noisy_layers(self.model_old if self._target else None):
            layer.train(self.training)

    def _network(self, name: str | None) -> nn.Module:
        averaged = self._average_updates > 0 and not self.training
        return getattr(self, name or ("model_average" if averaged else "model"))

    def _note_count(self, actions: int) -> None:
        vars(self)["max_action_num"] = actions

    def _run(self, model: str | None, features: Any, state: Any, info: Any) -> dict[str, Any]:
        logits, state = call_once(self._network(model), features, state=state, info=info)
        return {"logits": logits, "state": state}

    def _fetched(self, act: Tensor, input: str) -> Any:
        """An array, except within an update on a GPU, which fetching it would stall."""
        is_learning = self.updating or input != "obs"
        return act if is_traced() or (is_learning and not act.is_cpu) else to_numpy(act)

    def _frozen_target(self) -> FrozenTarget | None:
        if not self._target or self._noise_rng is not None:
            return None

        def run(t: Transitions) -> None:
            self._run("model_old", features_of(t.obs_next), None, info_of(t.following()))

        # An update takes its targets before it makes a copy that is due.
        left = -self._update_count % self._freq + 1
        return FrozenTarget(run, updates_left=left, copies=lambda: self._target_copies)

    def _require_actions(self, space: spaces.Space[Any]) -> None:
        self.get_action_map().require_discrete(space, type(self).__name__)
