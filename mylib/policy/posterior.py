"""Posterior sampling for reinforcement learning (Strens 2000; Osband et al. 2013)."""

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
from mylib.policy.base import BasePolicy


class _Table:
    """A module's buffer, as an array that shares its memory."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = f"_{name}"

    def __get__(self, module: Any, owner: type | None = None) -> Any:
        return self if module is None else getattr(module, self._name).numpy()

    def __set__(self, module: Any, values: Any) -> None:
        module.register_buffer(self._name, torch.from_numpy(np.array(values)))


class PSRLModel(nn.Module):
    """A Dirichlet posterior over each action's next states, and a Gaussian over its reward.

    Attributes:
        policy: [S], the best actions of the MDP that was last drawn.
        likeliest_policy: the same for the posterior's mean.
    """

    trans_count, rew_mean, rew_std, rew_count = _Table(), _Table(), _Table(), _Table()
    rew_square_sum, value, policy, likeliest_policy = _Table(), _Table(), _Table(), _Table()

    def __init__(
        self,
        trans_count_prior: Any,
        rew_mean_prior: Any,
        rew_std_prior: Any,
        discount_factor: float,
        epsilon: float,
    ) -> None:
        super().__init__()
        self.trans_count, self.rew_mean = (
            np.array(trans_count_prior, float),
            np.array(rew_mean_prior, float),
        )
        self.rew_std = self.rew_std_prior = np.array(rew_std_prior, float)
        self.n_state, self.n_action = shape = self.rew_mean.shape
        if self.trans_count.shape != (*shape, self.n_state) or self.rew_std.shape != shape:
            raise UsageError("the priors must be [S, A, S], [S, A] and [S, A]")
        if not (0 <= discount_factor < 1 and epsilon > 0 and self.trans_count.sum(2).all()):
            raise UsageError("PSRL needs a discount below 1, an epsilon above 0, and prior counts")
        self.rew_square_sum, self.rew_count = np.zeros(shape), np.full(shape, epsilon)
        self.discount_factor, self.eps, self.rng = discount_factor, epsilon, new_generator()
        self.value = np.zeros(self.n_state)
        self.solve_policy()

    def observe(self, trans_count: Any, rew_sum: Any, rew_square_sum: Any, rew_count: Any) -> None:
        """Add counts [S, A, S], and the rewards' sums, sums of squares and counts [S, A]."""
        count = self.rew_count + rew_count
        self.trans_count += trans_count
        self.rew_mean = (self.rew_mean * self.rew_count + rew_sum) / count
        self.rew_square_sum += rew_square_sum
        variance = (self.rew_square_sum / count - self.rew_mean**2).clip(0) + np.finfo("f").eps
        posterior = (count / variance + self.rew_std_prior**-2) ** -0.5
        self.rew_std, self.rew_count = np.where(count < 1, self.rew_std_prior, posterior), count

    def sample_trans_prob(self) -> np.ndarray:
        draws = self.rng.standard_gamma(self.trans_count) + 1e-300 * self.trans_count
        return draws / draws.sum(2, keepdims=True)

    def sample_reward(self) -> np.ndarray:
        return self.rng.normal(self.rew_mean, self.rew_std)

    def solve_policy(self) -> None:
        """Draw an MDP, and solve both that and the posterior's mean."""
        rest = self.discount_factor, self.eps, self.value
        mean = self.trans_count / self.trans_count.sum(2, keepdims=True)
        self.likeliest_policy, _ = self.value_iteration(mean, self.rew_mean, *rest)
        self.policy, self.value = self.value_iteration(
            self.sample_trans_prob(), self.sample_reward(), *rest
        )

    @staticmethod
    def value_iteration(
        trans_prob: np.ndarray, rew: np.ndarray, discount_factor: float, eps: float, value: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best actions and their values, swept from `value` until no two gain `eps` apart."""
        while True:
            q = rew + discount_factor * trans_prob @ value
            before, value = value, q.max(1)
            if not np.ptp(value - before) > eps * (1 - discount_factor):
                return q.argmax(1), value

    def actions(self, states: Any, likeliest: bool) -> Tensor:
        index = torch.as_tensor(states).long().flatten()
        if not is_traced() and ((index < 0) | (index >= self.n_state)).any():
            raise UsageError(f"PSRL takes states that are numbered from 0 to {self.n_state - 1}")
        return self.get_buffer("_likeliest_policy" if likeliest else "_policy")[index]

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> np.ndarray:
        return to_numpy(self.actions(obs, likeliest=False))

    def _apply(self, fn: Any, recurse: bool = True) -> "PSRLModel":
        """Its tables stay on the CPU."""
        return self


@stock
@recorded
class PSRLPolicy(BasePolicy):
    """For numbered states. After each rollout it draws an MDP, and follows its best policy.

    In eval mode it follows the best policy of the posterior's mean. Train it with an
    `OnpolicyTrainer`.

    Args:
        trans_count_prior: [S, A, S], the Dirichlet's counts at first.
        rew_mean_prior, rew_std_prior: [S, A].
        epsilon: how far from the best a solved policy's value may be.
        add_done_loop: take a terminal state to lead to itself for ever, with no reward.
    """

    _stored_keys = {"rng": "model.rng"}
    _learning_options = ("batch_size", "repeat")

    def __init__(
        self,
        trans_count_prior: Any,
        rew_mean_prior: Any,
        rew_std_prior: Any,
        discount_factor: float = 0.99,
        epsilon: float = 0.01,
        add_done_loop: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        priors = trans_count_prior, rew_mean_prior, rew_std_prior
        self.model, self._add_done_loop = (
            PSRLModel(*priors, discount_factor, epsilon),
            add_done_loop,
        )

    def forward(self, batch: Batch, state: Any = None, **kwargs: Any) -> Batch:
        return Batch(act=to_numpy(self.model.actions(batch.obs, likeliest=not self.training)))

    def log_prob_of(self, act: Any, result: Batch, batch: Batch, explored: bool) -> np.ndarray:
        return np.zeros(len(act))

    def learn(self, batch: Batch, *args: Any, **kwargs: Any) -> dict[str, Any]:
        obs, act, later = (np.ravel(batch[key]).astype(int) for key in ("obs", "act", "obs_next"))
        moves = np.zeros_like(self.model.trans_count)
        sums, squares, counts = np.zeros((3, *moves.shape[:2]))
        np.add.at(moves, (obs, act, later), 1)
        for table, values in ((sums, batch.rew), (squares, batch.rew**2), (counts, 1)):
            np.add.at(table, (obs, act), values)
        for end in later[batch.terminated] if self._add_done_loop else ():
            moves[end, :, end] += 1
            counts[end] += 1
        self.model.observe(moves, sums, squares, counts)
        self.model.solve_policy()
        means, deviations = self.model.rew_mean, self.model.rew_std
        return {"psrl/rew_mean": float(means.mean()), "psrl/rew_std": float(deviations.mean())}

    def _require_actions(self, space: spaces.Space[Any]) -> None:
        self.get_action_map().require_discrete(space, type(self).__name__)
