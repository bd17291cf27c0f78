"""A policy's state has the keys that its classes declare, and no others."""

import copy

import numpy as np
import pytest
import torch
import zoo
from toys import through_a_file

from mylib.core import UsageError
from mylib.net.common import Net
from mylib.policy import DDPGPolicy, DQNPolicy


@pytest.mark.parametrize("name", zoo.SPECIMENS)
def test_a_missing_or_an_unknown_key_is_an_error(name):
    state = (policy := zoo.SPECIMENS[name]()).get_state()
    for key in state:
        with pytest.raises(UsageError, match=f"lacks .'{key}'"):
            policy.set_state({other: state[other] for other in state if other != key})
    with pytest.raises(UsageError, match=r"'extra'.*does not know"):
        policy.set_state(state | {"extra": 1})


def test_a_bonuss_keys_are_checked_too():
    del (state := (policy := zoo.SPECIMENS["counts"]()).get_state())["bonus"]["visits"]
    with pytest.raises(UsageError, match="visits"):
        policy.set_state(state)
    with pytest.raises(UsageError, match="'bonus', which DQNPolicy lacks"):
        zoo.dqn().set_state(state)


def test_settings_are_compared_and_never_restored():
    saved = zoo.dqn(discount_factor=0.9).get_state()
    with pytest.raises(UsageError, match=r"discount_factor=0\.9, not 0\.5"):
        zoo.dqn(discount_factor=0.5).set_state(saved)
    annealed, fresh = (zoo.actor_critic(DDPGPolicy, 1) for _ in range(2))
    annealed.tau = 0.5
    annealed.set_exp_noise(None)
    fresh.set_state(annealed.get_state())
    assert fresh.tau == 0.1


def test_a_state_of_a_later_release_is_refused():
    with pytest.raises(UsageError, match="format 3; upgrade"):
        zoo.dqn().set_state(zoo.dqn().get_state() | {"format": 3})


class Own(DQNPolicy):
    def __init__(self):
        super().__init__(net := Net(2, 3), torch.optim.Adam(net.parameters()))
        self.tau, self.table, self.rng = 0.5, np.zeros(2), np.random.default_rng(0)


def test_what_a_subclass_adds_is_found(tmp_path):
    policy, fresh = Own(), Own()
    policy.tau, policy.table[0], policy.later = 0.25, 7, 3
    state = through_a_file(copy.deepcopy(policy).get_state(), tmp_path)
    assert state["added"].keys() == {"tau", "table", "rng", "later"}
    fresh.set_state(state)
    assert (fresh.tau, fresh.table.tolist(), fresh.later) == (0.25, [7, 0], 3)


def test_a_subclasss_own_attributes_survive_the_migration_from_format_1():
    state = (policy := Own()).get_state()
    old = {f"_{key}": state[key] for key in ("train_rng", "test_rng")}
    old |= dict(optim=state["optim"], eps=0.3, _iter=5, _gamma=0.1, tau=0.25, later=3)
    policy.set_state(old)
    assert (policy.eps, policy._iter, policy._gamma) == (0.3, 5, 0.99)  # noqa: SLF001
    assert (policy.tau, policy.later) == (0.25, 3)
