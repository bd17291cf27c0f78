import math

import gymnasium as gym
import numpy as np
import pytest
import torch
import zoo
from gymnasium import spaces
from scipy.stats import norm
from torch import nn
from toys import Fixed

from mylib import policy as policies
from mylib.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer
from mylib.data.files import HDF5Writer, convert
from mylib.env import DummyVectorEnv
from mylib.exploration import GaussianNoise, OUNoise
from mylib.trainer import offline_trainer

ENVS = 20
THREE, PUSHES = spaces.Discrete(3), spaces.Box(-2, 2, (1,))


class Still(gym.Env):
    """Always shows the same, with `mask` if it is given one."""

    def __init__(self, actions, mask=None):
        self.action_space, self.obs = actions, np.zeros(2, np.float32)
        if mask is not None:
            self.obs = {"obs": self.obs, "mask": np.array(mask, np.int8)}

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        return self.obs, 0.0, False, False, {}


class Says(nn.Module):
    """A network whose output is always the same: one row, or a tuple of rows."""

    def __init__(self, *rows):
        super().__init__()
        self.rows = nn.Parameter(torch.tensor(rows))

    def forward(self, obs, state=None, info=None):
        outputs = tuple(row.expand(len(obs), -1) for row in self.rows)
        return outputs if len(outputs) > 1 else outputs[0], state


def played(policy, actions, mask=None, steps=ENVS, explore=True, random=False):
    envs = DummyVectorEnv([lambda: Still(actions, mask)] * ENVS)
    for number, space in enumerate(envs.action_space):
        space.seed(number)
    buffer = VectorReplayBuffer(steps, ENVS)
    Collector(policy, envs, buffer, None, explore, record_log_prob=True).collect(
        steps, None, random
    )
    return buffer[:]


def dqn(kind=policies.DQNPolicy, eps=0.3):
    policy = kind(net := Says([0.0, 1.0, 2.0]), zoo.adam(net))
    policy.set_eps(eps)
    return policy


def curious(inner):
    return policies.ICMPolicy(inner, model := nn.Linear(1, 1), zoo.adam(model), 1, 0.1, 0.2)


def pg(*rows, actions=THREE, **options):
    return policies.PGPolicy(net := Says(*rows), zoo.adam(net), action_space=actions, **options)


def crr():
    actor, critic = Says(np.log([0.2, 0.3, 0.5]).tolist()), Says([0.0] * 3)
    return policies.DiscreteCRRPolicy(actor, critic, zoo.adam(actor, critic))


def continuous(kind, critics, *rows, **options):
    nets = [Says(*rows), *(Says([0.0]) for _ in range(critics))]
    parts = [part for net in nets for part in (net, zoo.adam(net))]
    return kind(*parts, action_space=PUSHES, **options)


def ddpg(noise):
    return continuous(policies.DDPGPolicy, 1, [0.25], exploration_noise=noise)


def seed():
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def seeded():
    seed()


@pytest.mark.parametrize(
    ("make", "mask", "chances"),
    [
        (dqn, None, [0.1, 0.1, 0.8]),
        (dqn, [1, 1, 0], [0.15, 0.85, 0]),
        (lambda: curious(dqn()), None, [0.1, 0.1, 0.8]),
        (lambda: policies.RandomPolicy(THREE), [1, 0, 1], [0.5, 0, 0.5]),
        (lambda: pg(np.log([0.2, 0.3, 0.5]).tolist()), [0, 1, 1], [0, 0.375, 0.625]),
        (crr, None, [0.2, 0.3, 0.5]),
        (crr, [1, 1, 0], [0.4, 0.6, 0]),
    ],
)
def test_choices_are_as_likely_as_is_recorded(make, mask, chances):
    rows = played(make(), THREE, mask, 1000)
    np.testing.assert_allclose(np.exp(rows.act_log_prob), np.array(chances)[rows.act], 1e-5)
    np.testing.assert_allclose(np.bincount(rows.act, minlength=3) / 1000, chances, atol=0.05)


def test_each_env_has_its_own_eps():
    rows = played(dqn(eps=np.repeat([0.0, 1.0], ENVS // 2)), THREE)
    np.testing.assert_allclose(np.exp(rows.act_log_prob), np.repeat([1, 1 / 3], ENVS // 2))


def test_without_chance_a_choice_is_certain_and_a_quantity_has_an_infinite_density():
    gaussian = dict(dist_fn=torch.distributions.Normal, deterministic_eval=True)
    for policy in (dqn(), pg([0.0, 1.0, 2.0], deterministic_eval=True)):
        assert not played(policy.eval(), THREE, explore=False).act_log_prob.any()
    for policy in (
        ddpg(GaussianNoise()),
        continuous(policies.SACPolicy, 2, [0.2], [0.5]),
        pg([0.2], [0.5], actions=PUSHES, **gaussian),
    ):
        assert np.isposinf(played(policy.eval(), PUSHES, explore=False).act_log_prob).all()


def test_densities_are_those_of_the_stored_actions():
    rows = played(ddpg(GaussianNoise(0.1, 2.0)), PUSHES)
    assert np.abs(rows.act).max() > 1  # which the env was given clipped
    np.testing.assert_allclose(rows.act_log_prob, norm.logpdf(rows.act[:, 0], 0.35, 2), 1e-5)
    rows = played(pg([0.2], [0.5], actions=PUSHES), PUSHES)
    np.testing.assert_allclose(rows.act_log_prob, norm.logpdf(rows.act[:, 0], 0.2, 0.5), 1e-5)
    rows = played(continuous(policies.SACPolicy, 2, [0.2], [0.5]), PUSHES)
    act = rows.act[:, 0]
    wanted = norm.logpdf(np.arctanh(act), 0.2, 0.5) - np.log(1 - act**2)
    np.testing.assert_allclose(rows.act_log_prob, wanted, atol=1e-4)


def test_the_density_of_ou_noise_is_given_its_past():
    rows = played(ddpg(OUNoise(sigma=0.4, theta=2, dt=0.25)), PUSHES, steps=2 * ENVS)
    first, second = (rows.act.reshape(ENVS, 2) - 0.25).T
    wanted = np.stack([norm.logpdf(first, 0, 0.2), norm.logpdf(second, first / 2, 0.2)], 1)
    np.testing.assert_allclose(rows.act_log_prob, wanted.ravel(), atol=1e-4)


@pytest.mark.parametrize(
    ("actions", "mask", "options", "chance"),
    [
        (THREE, None, {}, 1 / 3),
        (spaces.Discrete(3, start=5), [1, 0, 1], {}, 1 / 2),
        (THREE, [[1, 1, 1], [0, 0, 1]], {}, 1),
        (spaces.MultiDiscrete([2, 3]), [1, 1, 0, 1, 1], {}, 1 / 4),
        (spaces.MultiBinary(3), None, {}, 1 / 8),
        (spaces.MultiBinary(3), [1, 0, 1], {}, 1 / 4),
        (spaces.Dict(move=THREE, push=PUSHES), [1, 1, 0], {}, 1 / 2 / 4),
        (spaces.Box(0, 4, (2,), int), None, {}, 1 / 25),
        (spaces.Box(-2, 3, (2,)), None, {}, 1 / 25),
        (spaces.Box(-2, 3, (2,)), None, {"action_scaling": True}, 1 / 4),
    ],
)
def test_random_actions_have_their_probability(actions, mask, options, chance):
    rows = played(Fixed(action_space=actions, **options), actions, mask, random=True)
    np.testing.assert_allclose(np.exp(rows.act_log_prob), chance, 1e-6)


@pytest.mark.parametrize(
    ("actions", "options"),
    [
        (PUSHES, {"action_scaling": True, "action_bound_method": "tanh"}),
        (spaces.Box(-np.inf, np.inf, (1,)), {}),
        (spaces.Box(0, np.inf, (1,)), {}),
        (spaces.Box(-np.inf, 1, (1,)), {}),
    ],
)
def test_uneven_random_densities_weigh_an_interval_by_its_length(actions, options):
    rows = played(Fixed(action_space=actions, **options), actions, steps=1000, random=True)
    inside = (rows.act[:, 0] > 0) & (rows.act[:, 0] < 1)
    assert np.mean(inside / np.exp(rows.act_log_prob)) == pytest.approx(1, abs=0.15)


class Contrary(policies.DQNPolicy):
    def exploration_noise(self, act, batch):
        act[:] = 0
        return act


class Candid(Contrary):
    def log_prob_of(self, act, result, batch, explored):
        return -1.0 * (result.act - act)


class Forward(Candid):
    def forward(self, batch, state=None):
        return super().forward(batch, state)


class Doubled(GaussianNoise):
    def __call__(self, size):
        return 2 * super().__call__(size)


def test_an_override_makes_it_unknown_unless_it_says_otherwise():
    patched, hooked = dqn(), dqn()
    patched.exploration_noise = lambda act, batch: act
    hooked.register_forward_hook(lambda *_: Batch(act=np.zeros(ENVS, int)))
    for policy in (dqn(Contrary), dqn(Forward), curious(dqn(Contrary)), patched, hooked, Fixed()):
        assert np.isnan(played(policy, THREE).act_log_prob).all()
    assert (played(dqn(Candid), THREE).act_log_prob == -2).all()
    assert (played(dqn(Contrary), THREE, explore=False).act_log_prob == 0).all()
    noisy_sac = continuous(policies.SACPolicy, 2, [0.2], [0.5], exploration_noise=GaussianNoise())
    for policy in (ddpg(Doubled()), noisy_sac):
        assert np.isnan(played(policy, PUSHES).act_log_prob).all()


class Plain:
    """No `BasePolicy`."""

    def __call__(self, batch, state):
        return Batch(act=np.ones((len(batch.obs), 1)))

    def exploration_noise(self, act, batch):
        return act / 2

    def map_action(self, act):
        return act * 2

    def map_action_inverse(self, act):
        return act / 2


def test_any_object_with_the_four_methods_plays():
    rows, drawn = played(Plain(), PUSHES), played(Plain(), PUSHES, random=True)
    assert (rows.act == 0.5).all() and np.abs(drawn.act).max() <= 1
    assert np.isnan(rows.act_log_prob).all() and np.isnan(drawn.act_log_prob).all()


@pytest.mark.parametrize("name", zoo.SPECIMENS)
def test_every_policy_knows_it_and_plays_alike_whether_or_not_it_is_recorded(name):
    stored = []
    for wanted in (False, True):
        seed()
        collector = zoo.collector_for(name, zoo.SPECIMENS[name]())
        assert not collector.record_log_prob
        collector.record_log_prob = wanted
        collector.collect(n_step=4, random=True)
        collector.collect(n_step=12)
        stored.append(collector.buffer[:])
    found = stored[1].act_log_prob
    # IQL draws nothing, and the best of BCQ's proposals has no density that we could give.
    known = {"iql": np.isposinf, "continuous-bcq": np.isnan}.get(name, np.isfinite)
    assert "act_log_prob" not in stored[0] and (np.isfinite(found) | known(found)).all()
    # Recording takes the policy's own `forward`, which rounds otherwise than the compiled engine.
    np.testing.assert_allclose(stored[0].act, stored[1].act, rtol=0, atol=1e-5)


def record(path, steps, **options):
    with HDF5Writer(path) as writer:
        envs = DummyVectorEnv([zoo.Drift])
        Collector(dqn(), envs, writer, **options).collect(n_step=steps, random=True)
    return path


@pytest.mark.parametrize("lazy", [False, True])
def test_files_keep_it_and_rows_joined_without_it_read_as_unknown(tmp_path, lazy):
    known = record(tmp_path / "known.hdf5", 5)
    unknown = record(tmp_path / "unknown.hdf5", 5, record_log_prob=False)
    long = tmp_path / "long.hdf5"  # so that rows are written before the field first appears
    convert([unknown] * 2, long)
    rows = ReplayBuffer.load_hdf5(long)[np.arange(2500) % 10]
    ReplayBuffer.from_data(
        rows.obs, rows.act, rows.rew, rows.terminated, rows.truncated, rows.done, rows.obs_next
    ).save_hdf5(long)
    for count, first in ((5, unknown), (2500, long)):
        convert([first, known, unknown], joined := tmp_path / f"joined-{count}.hdf5")
        buffer = ReplayBuffer.load_hdf5(joined, lazy=lazy)
        wanted = [np.nan] * count + [-math.log(3)] * 5 + [np.nan] * 5
        np.testing.assert_allclose(buffer[:].act_log_prob, wanted)


def test_a_buffer_that_is_only_partly_recorded_trains_as_one_that_is_not():
    weights = []
    for wanted in (False, True):
        seed()
        collector = zoo.collector_for("cql", policy := zoo.SPECIMENS["cql"]())
        for is_recorded in (False, wanted, False):
            collector.record_log_prob = is_recorded
            collector.collect(n_step=8)
        offline_trainer(policy, collector.buffer, None, 1, 3, 0, 8, verbose=False)
        weights.append(nn.utils.parameters_to_vector(policy.parameters()))
    is_known = ~np.isnan(collector.buffer[:].act_log_prob)
    assert is_known.tolist() == ([False] * 4 + [True] * 4 + [False] * 4) * 2
    assert torch.equal(*weights)
