"""What the policy that is being judged would do in each of a log's states."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.data import Batch, to_numpy
from mylib.evaluation.logs import Log
from mylib.policy import BasePolicy

_AT_ONCE = 4096


@runtime_checkable
class Shipped(Protocol):
    def actions_for(self, obs: Any) -> np.ndarray: ...


#: A policy, a loaded agent, or a function from a batch of observations to the env's actions or,
#: for discrete ones, to their probabilities [B, A].
Target = BasePolicy | Shipped | Callable[[Any], Any]


class Decisions(NamedTuple):
    """In each row, the policy takes `options[row, k]` with the chance `chances[row, k]`."""

    options: np.ndarray  # [N, K] or [N, K, D], in the log's units
    chances: np.ndarray  # [N, K]

    @classmethod
    def certain(cls, act: np.ndarray) -> "Decisions":
        return cls(act[:, None], np.ones((len(act), 1)))

    def take(self, rows: Any) -> "Decisions":
        return Decisions(self.options[rows], self.chances[rows])

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        places = (rng.random((len(self.chances), 1)) > self.chances.cumsum(1)[:, :-1]).sum(1)
        return self.options[np.arange(len(places)), places]


#: From a batch of observations to the policy's decisions there.
Decide = Callable[[Any], Decisions]


@torch.no_grad()
def actions_of(policy: BasePolicy, obs: Any) -> np.ndarray:
    """The env's actions in eval mode, without exploration noise."""
    was_training = policy.training
    try:
        result = policy.eval()(Batch(obs=obs, info=Batch()))
    finally:
        policy.train(was_training)
    if result.get("state") is not None:
        raise UsageError("a recurrent policy cannot be evaluated from a log")
    return policy.map_action(to_numpy(result.act))


def decider(target: Target, log: Log, env_space: spaces.Space[Any] | None = None) -> Decide:
    """`env_space` is that of the actions which `target` gives, if it is not the log's own."""
    ask: Any = target.actions_for if isinstance(target, Shipped) else target
    ask = partial(actions_of, target) if isinstance(target, BasePolicy) else ask

    def decide(obs: Any) -> Decisions:
        parts = (ask(obs[at : at + _AT_ONCE]) for at in range(0, len(obs), _AT_ONCE))
        given = np.concatenate([np.asarray(to_numpy(part)) for part in parts])
        if len(given) != len(obs) or not np.isfinite(given).all():
            raise UsageError("the policy must give a finite action for each observation")
        if not log.is_discrete:
            return Decisions.certain(_stored_quantities(given, log, env_space))
        if given.size == len(given):
            return Decisions.certain(_stored_choices(given.ravel(), log.action_space))
        return _drawn_choices(given, log)

    return decide


def _drawn_choices(chances: np.ndarray, log: Log) -> Decisions:
    space = log.action_space
    count = space.n if isinstance(space, spaces.Discrete) else chances.shape[1]
    is_whole = chances.min() >= 0 and np.allclose(chances.sum(1), 1, atol=1e-3)
    if chances.shape[1:] != (count,) or not is_whole:
        raise UsageError(f"the policy's probabilities must be [batch, {count}], and sum to 1")
    return Decisions(np.broadcast_to(np.arange(count), chances.shape), chances)


def _stored_choices(given: np.ndarray, space: spaces.Space[Any] | None) -> np.ndarray:
    first, count = (space.start, space.n) if isinstance(space, spaces.Discrete) else (0, np.inf)
    if ((given % 1 != 0) | (given < first) | (given - first >= count)).any():
        raise UsageError(f"the policy takes actions that are not in the log's {space or 'choices'}")
    return (given - first).astype(int)


def _stored_quantities(given: np.ndarray, log: Log, own: spaces.Space[Any] | None) -> np.ndarray:
    if given.size != len(given) * log.act.shape[1]:
        raise UsageError(f"the policy's actions must have {log.act.shape[1]} number(s) each")
    given, stored = given.reshape(len(given), -1).astype(float), log.action_space
    if not (isinstance(own, spaces.Box) and isinstance(stored, spaces.Box)) or own == stored:
        return given
    if not (own.is_bounded() and stored.is_bounded()):
        raise UsageError("the log's actions were stored before they were squashed by tanh")
    low, high = own.low.ravel(), own.high.ravel()
    share = (given.clip(low, high) - low) / np.where(high > low, high - low, 1)
    return stored.low.ravel() + share * (stored.high - stored.low).ravel()
