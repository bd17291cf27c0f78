"""Bonuses on features that are learned by telling which action led from one state to the next."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from mylib.core.construction import recorded
from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.data import Batch, to_numpy
from mylib.env.actions import choice_counts
from mylib.exploration.learned import LearnedBonus
from mylib.net.common import MLP
from mylib.net.encoders import make_encoder

_HIDDEN = 256


@stock
@recorded
class _InverseDynamics(LearnedBonus):
    """Features that keep what the agent can affect, and have no reason to keep the rest."""

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        features: int,
        lr: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, **kwargs)
        self._counts = choice_counts(action_space)
        if not (self._counts or isinstance(action_space, spaces.Box)):
            raise UsageError(
                f"{type(self).__name__} needs Discrete, MultiDiscrete or Box actions, "
                f"not {action_space}"
            )
        self._action_width = sum(self._counts) or math.prod(action_space.shape or ())
        self.encoder = make_encoder(self._seen_space(observation_space))
        hidden = [] if list(self.encoder.parameters()) else [_HIDDEN]
        self.embed = MLP(self.encoder.output_dim, features, hidden)
        self.inverse_model = MLP(2 * features, self._action_width, [_HIDDEN])

    def _features(self, obs: Any) -> Tensor:
        return self.embed(self.encoder.encode(self._seen(obs)))

    def _coded(self, act: Any, like: Tensor) -> Tensor:
        """Actions as vectors: one-hot parts joined, or the numbers themselves."""
        act = sent(act, like.device).reshape(len(like), -1)
        if not self._counts:
            return act.to(like.dtype)
        parts = zip(act.long().unbind(1), self._counts)
        return torch.cat([nn.functional.one_hot(a, count) for a, count in parts], 1).to(like.dtype)

    def _inverse_loss(self, before: Tensor, after: Tensor, action: Tensor) -> Tensor:
        guess = self.inverse_model(torch.cat([before, after], 1))
        if not self._counts:
            return (guess - action).square().sum(1).mean()
        log_probs = torch.cat([part.log_softmax(1) for part in guess.split(self._counts, 1)], 1)
        return -(action * log_probs).sum(1).mean()


@stock
@recorded
class ICM(_InverseDynamics):
    """Half the squared error of predicting the next state's features (Pathak et al. 2017).

    Other arguments are those of `Bonus`, and `batch_size` and `update_proportion`.

    Args:
        features: the length of a state's feature vector.
        forward_weight: that error's share of the loss. Guessing the action has the rest.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        features: int = 288,
        lr: float = 1e-3,
        forward_weight: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(observation_space, action_space, features, lr, **{"scale": 0.01, **kwargs})
        self._forward_weight = forward_weight
        self.forward_model = MLP(features + self._action_width, features, [_HIDDEN])

    def forward(self, rows: Batch) -> np.ndarray:
        return to_numpy(self._errors(*self._inputs(rows)))

    def _inputs(self, rows: Batch) -> tuple[Tensor, Tensor, Tensor]:
        before = self._features(rows.obs)
        return before, self._features(rows.obs_next), self._coded(rows.act, before)

    def _errors(self, before: Tensor, after: Tensor, action: Tensor) -> Tensor:
        predicted = self.forward_model(torch.cat([before, action], 1))
        return (predicted - after.detach()).square().sum(1) / 2

    def _losses(self, rows: Batch) -> dict[str, Tensor]:
        inputs = self._inputs(rows)
        forward, inverse = self._errors(*inputs).mean(), self._inverse_loss(*inputs)
        total = torch.lerp(inverse, forward, self._forward_weight)
        return {"loss/icm": total, "loss/icm/forward": forward, "loss/icm/inverse": inverse}


@stock
@recorded
class E3B(_InverseDynamics):
    """How far a state's features lie outside the ellipse of its episode's (Henaff et al. 2022).

    Other arguments are those of `Bonus`, and `batch_size` and `update_proportion`.

    Args:
        features: the length of a state's feature vector.
        ridge: the ellipse's size, along every axis, before any state.
    """

    _stored_keys = {"inverses": "_inverses"}

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        features: int = 64,
        lr: float = 1e-4,
        ridge: float = 0.1,
        **kwargs: Any,
    ) -> None:
        options = {"scale": 0.01, "normalize": "std", **kwargs}
        super().__init__(observation_space, action_space, features, lr, **options)
        if not ridge > 0:
            raise UsageError(f"ridge must be above 0, got {ridge}")
        self._blank = np.eye(features) / ridge
        self._inverses = np.zeros((0, features, features))  # each env's (ridge I + Σ φφᵀ)⁻¹

    def forward(self, rows: Batch, env_ids: Any = 0) -> np.ndarray:
        """Against the present episodes of these envs."""
        features = to_numpy(self._features(rows.obs_next)).astype(float)
        return np.einsum("...f,...fg,...g->...", features, self._inverses[env_ids], features)

    def _novelty_on_step(self, rows: Batch, env_ids: np.ndarray, first: np.ndarray) -> np.ndarray:
        if (missing := env_ids.max() + 1 - len(self._inverses)) > 0:
            self._inverses = np.concatenate([self._inverses, np.tile(self._blank, (missing, 1, 1))])
        if first.any():
            self._inverses[env_ids[first]] = self._blank
            self._include(rows.obs[first], env_ids[first])
        return self._include(rows.obs_next, env_ids)

    def _include(self, obs: Any, env_ids: np.ndarray) -> np.ndarray:
        """Widen each env's ellipse by Sherman and Morrison's formula, and give the bonuses."""
        features = to_numpy(self._features(obs)).astype(float)[:, :, None]
        pulled = self._inverses[env_ids] @ features
        bonus = (features * pulled).sum(1, keepdims=True)
        self._inverses[env_ids] -= pulled * (pulled / (1 + bonus)).transpose(0, 2, 1)
        return bonus.ravel()

    def _losses(self, rows: Batch) -> dict[str, Tensor]:
        before, after = self._features(rows.obs), self._features(rows.obs_next)
        return {"loss/e3b": self._inverse_loss(before, after, self._coded(rows.act, before))}
