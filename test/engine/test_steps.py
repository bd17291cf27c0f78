"""Whole compiled updates against autograd in float64, and compiled acting against `forward`."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from engine.cases import (
    ACTIVATIONS,
    CASES,
    Case,
    adam,
    assert_alike,
    by_kernels,
    counted,
    in_float64,
    mostly_thorough,
    numbers_of,
    prioritized,
)
from torch import nn

from mylib.data import Batch, VectorReplayBuffer, to_numpy
from mylib.engine.cpu.tape import MOST_TURNS
from mylib.net.common import Net
from mylib.policy import DQNPolicy

FAMILIES = ["dqn-prioritized", "c51", "td3", "sac", "ppo-grid", "ppo-gaussian"]
RESUMED = ["dqn-prioritized", "sac", "ppo-stops", "c51", "td3", "dqn-soft-averaged", "dqn-rmsprop"]


def assert_equals_autograd(case, count=5):
    ours, (plain, rows) = case.made(), case.made("plain")
    assert ours[0].describe_engine() == "compiled"
    with by_kernels():
        found = case.learn(*ours, count), numbers_of(*ours)
    plain.double()
    with in_float64():
        wanted = case.learn(plain, rows, count), numbers_of(plain, rows)
    assert_alike(found, wanted)


@pytest.mark.parametrize("name", CASES)
def test_each_option_equals_autograd(name, tapes):
    assert_equals_autograd(CASES[name])


@pytest.mark.parametrize("seed", mostly_thorough(range(40), *range(len(ACTIVATIONS))))
def test_odd_shapes_and_each_activation_equal_autograd(seed, tapes):
    rng = np.random.default_rng(seed)
    case = CASES[FAMILIES[seed % len(FAMILIES)]]._replace(
        activation=ACTIVATIONS[seed % len(ACTIVATIONS)],
        norm=nn.LayerNorm if rng.random() < 0.5 else None,
        hidden=tuple(rng.choice([3, 5, 6, 13, 33, 70], rng.integers(1, 4))),
        size=int(rng.choice([2, 15, 16, 17, 65, 130])),
    )
    assert_equals_autograd(case, count=3)


@pytest.mark.parametrize("kind", [VectorReplayBuffer, prioritized])
def test_stacked_frames_equal_autograd(kind):
    def policy(case):
        net = Net(3 * 5, 3, [6])
        return DQNPolicy(net, adam(net.parameters()), 0.9, 3, 2)

    assert_equals_autograd(Case(policy, buffer=partial(kind, stack_num=3)))


def test_an_action_that_its_mask_forbids_is_learned_from_as_on_the_plain_path():
    case, results = CASES["ppo"]._replace(size=64), []
    for engine in ("auto", "plain"):
        policy, buffer = case.made(engine)
        buffer.obs.mask[2], buffer.act[2] = [True, False, True], 1
        results.append((case.learn(policy, buffer, 1), numbers_of(policy, buffer)))
    assert_alike(*results)


def test_the_divergence_limit_ends_an_update_early():
    policy, buffer = (case := CASES["ppo-stops"]).made()
    with by_kernels():
        assert 1 <= len(case.learn(policy, buffer)[0]["loss"]) < 2 * (len(buffer) // case.size)


ACTING = ["dqn-soft-averaged", "dqn-mixed", "c51", "ddpg-mixed", "sac", "ppo-grid", "ppo-stops"]


@pytest.mark.parametrize("name", mostly_thorough(CASES, *ACTING, "ppo-probs", "ppo-normal"))
def test_acting_equals_forward_and_makes_the_same_draws(name, tapes):
    case, rng = CASES[name], np.random.default_rng(0)
    policy, buffer = case.made()
    case.learn(policy, buffer, 2)  # so that statistics and averages have moved
    twin = copy.deepcopy(policy)
    for turn, count in enumerate([4, 3, 4, 1, 37, 33, 2]):
        obs = case.observations(rng, count)
        if turn == 4 and "ppo" in name:
            policy.take_likeliest_actions(), twin.take_likeliest_actions()
        policy.train(turn < 5), twin.train(turn < 5)
        torch.manual_seed(turn)
        found, after = policy.quick_chooser()(as_dicts(obs)), torch.get_rng_state()
        torch.manual_seed(turn)
        wanted = to_numpy(twin(Batch(obs=obs, info={})).act)
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, strict=True)
        assert after.equal(torch.get_rng_state())


def as_dicts(obs):
    return {k: as_dicts(v) for k, v in obs.items()} if isinstance(obs, Batch) else obs


@pytest.mark.parametrize("name", ["dqn", "dqn-one-cycle", "dqn-compact", "c51", "td3", "sac"])
def test_a_round_equals_as_many_single_updates(name):
    case, count = CASES[name], 11 if name == "dqn-one-cycle" else MOST_TURNS + 3
    whole, (policy, buffer) = case.made(), case.made()
    with by_kernels():
        found = case.learn(*whole, count), numbers_of(*whole)
        singles = [policy.update(case.size, buffer) for _ in range(count)]
    assert_alike(found, (singles, numbers_of(policy, buffer)), tolerance=0)


@pytest.mark.parametrize("name", ["dqn", "dqn-mixed", "dqn-prioritized", "td3", "sac-fixed"])
def test_a_round_is_one_call(name):
    with counted() as work:
        CASES[name].learn(*CASES[name].made(), 9)
    assert work.plays == 1


@pytest.mark.parametrize("engines", ["auto auto", "auto plain", "plain auto"])
@pytest.mark.parametrize("name", mostly_thorough(RESUMED, *RESUMED[:3]))
def test_a_checkpoint_resumes_on_either_engine(name, engines, tmp_path):
    case, (first, second) = CASES[name], engines.split()
    policy, buffer = case.made(first)
    case.learn(policy, buffer)
    torch.save([policy.state_dict(), policy.get_state(), buffer.get_state()], tmp_path / "saved")
    wanted = case.learn(policy, buffer), numbers_of(policy, buffer)

    policy, buffer = case.made(second, seed=1)
    case.learn(policy, buffer, 1)  # it has tapes already, which must not outlive the loading
    weights, state, rows = torch.load(tmp_path / "saved", weights_only=True)
    policy.load_state_dict(weights), policy.set_state(state), buffer.set_state(rows)
    with counted() as work:
        found = case.learn(policy, buffer), numbers_of(policy, buffer)
    assert bool(work.plays) == (second == "auto") != bool(work.plain_steps)
    assert_alike(found, wanted, tolerance=0 if first == second else 2e-4)


@pytest.mark.parametrize("name", mostly_thorough(FAMILIES, "td3", "ppo-grid"))
def test_a_run_repeats_from_its_seed(name):
    def run(seed):
        made = CASES[name].made(seed=seed)
        with by_kernels():
            return CASES[name].learn(*made), numbers_of(*made)

    assert_alike(run(3), first := run(3), tolerance=0)
    assert run(4)[0] != first[0]
