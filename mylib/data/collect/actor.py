"""From observations to an env's actions, for collectors and for shipped agents alike."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from mylib.core.arrays import owned
from mylib.core.overrides import first_override, still_describes
from mylib.data import tree
from mylib.data.batch import Batch, adopt, wrap
from mylib.data.collect.playable import Playable
from mylib.data.convert import to_numpy
from mylib.data.store import columns
from mylib.env.actions import conform, has_density, log_prob_of_draw, sample_legal


@dataclass(slots=True)
class Choice:
    """A row for each env."""

    act: Any  # as a buffer stores it, before `map_action`
    extras: Batch  # what the policy wants stored with it
    log_prob: np.ndarray | None  # of `act`, if it was asked for; NaN where it is not known


class Actor:
    """Plays `policy` in envs with these action `spaces`, and remembers what it must of each.

    Attributes:
        first: which envs have been reset, and not stepped since.
        last_step: each env's latest action and reward, if the policy sees those.
        memory: the policy's recurrent state, as its `value`, once it has given one.
    """

    def __init__(self, policy: Playable, spaces: Sequence[Any]) -> None:
        self.policy, self._spaces, count = policy, spaces, len(spaces)
        self.first = np.ones(count, bool)
        self.memory: Any = None
        self._quick: Callable[[Any], np.ndarray | None] | None = None
        self.last_step: Any = None
        if policy.sees_last_step:
            self.last_step = {"last_act": np.zeros(count, int), "last_rew": np.zeros(count)}

    def take_up(self, policy: Playable) -> AbstractContextManager[None]:
        """Play `policy` from now on, and within this block. Its faster code is used, if any."""
        self.policy = policy
        self._quick = None if torch.is_grad_enabled() else policy.quick_chooser()
        return nullcontext() if self._quick else policy.acting()  # kernels have no modes

    def begin(self, ids: np.ndarray) -> None:
        """These envs have started an episode."""
        self.first[ids] = True
        if self.memory is not None and not self.policy.carries_state:
            Batch.empty_(self.memory, ids)

    def note_step(self, ids: np.ndarray, act: Any, rew: np.ndarray) -> None:
        """These envs took `act`, and earned `rew`."""
        if self.last_step:
            last = {"last_act": act, "last_rew": rew}
            self.last_step = columns.put(self.last_step, ids, last, len(self.first), "step")

    def choose(
        self, obs: Any, info: Any, ids: np.ndarray, explore: bool, with_log_prob: bool = False
    ) -> Choice:
        """The policy's actions. `obs` and `info` have a row for each of `ids`."""
        policy, batch = self.policy, adopt({"obs": wrap(obs), "info": wrap(info)})
        if self.last_step:
            vars(batch).update(tree.take(self.last_step, ids), first=self.first[ids], env_id=ids)
        if self._quick and not with_log_prob and (act := self._quick(obs)) is not None:
            extras = adopt({})
        else:
            result = policy(batch, None if self.memory is None else self.memory[ids].value)
            act, extras = to_numpy(result.act), Batch(result.get("policy"))
            if (state := result.get("state")) is not None:
                extras.hidden_state = state
                self._remember(ids, extras.hidden_state)
        if explore:  # perhaps in place, which must not change what `result` says
            act = policy.exploration_noise(owned(act) if with_log_prob else act, batch)
        act = _storable(act)
        self.first[ids] = False
        log_prob = log_prob_under(policy, act, result, batch, explore) if with_log_prob else None
        return Choice(act, extras, log_prob)

    def draw(self, obs: Any, ids: np.ndarray, with_log_prob: bool = False) -> Choice:
        """Random actions that the observations' masks, if they have any, allow."""
        mask, spaces = obs.get("mask") if isinstance(obs, dict) else None, self._spaces
        masks = [None if mask is None else tree.take(mask, row) for row in range(len(ids))]
        drawn = [sample_legal(spaces[k], allowed) for k, allowed in zip(ids, masks)]
        act = _storable(self.policy.map_action_inverse(wrap(tree.stack(drawn))))
        self.first[ids] = False
        if not with_log_prob:
            return Choice(act, Batch(), None)
        log_prob = np.array(list(map(log_prob_of_draw, (spaces[k] for k in ids), drawn, masks)))
        if has_density(spaces[0]):  # which depends on the units that `act` is in
            part = self.policy.acting_part()
            is_ours = not first_override(part, None, ["map_action_inverse"])
            log_prob += part.get_action_map().log_stretch(act) if is_ours else np.nan
        return Choice(act, Batch(), log_prob)

    def env_actions(self, act: Any, ids: np.ndarray) -> Any:
        """`act` in the envs' own units and, if their space is known, its shape, type and bounds."""
        mapped, space = self.policy.map_action(owned(act)), self._spaces[ids.item(0)]
        return mapped if space is None else conform(mapped, space, len(ids))

    def _remember(self, ids: np.ndarray, state: Any) -> None:
        if self.memory is None:
            blank = partial(tree.blank_like, rows=len(self.first))
            self.memory = Batch(value=tree.map_leaves(blank, state))
        self.memory[ids] = {"value": state}


def log_prob_under(
    policy: Playable, act: Any, result: Batch, batch: Batch, explored: bool
) -> np.ndarray:
    """Its `log_prob_of`, or NaN if that no longer describes how it chooses."""
    part = policy.acting_part()
    choosers = ["__call__", "forward", *(["exploration_noise"] if explored else [])]
    if not still_describes(part, "log_prob_of", choosers):
        return np.full(len(act), np.nan)
    return np.asarray(part.log_prob_of(act, result, batch, explored), float).reshape(len(act))


def _storable(act: Any) -> Any:
    is_plain = type(act) is np.ndarray and act.dtype.kind in "biuf"
    return act if is_plain else Batch(act=to_numpy(act)).act
