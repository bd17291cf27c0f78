"""The compiled engine on stacks of frames, against autograd in float64."""

import copy
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from engine.cases import (
    adam,
    assert_alike,
    by_kernels,
    counted,
    in_float64,
    mostly_thorough,
    numbers_of,
    prioritized,
)
from gymnasium import spaces
from torch import nn

from mylib import policy as policies
from mylib.data import Batch, VectorReplayBuffer, to_numpy
from mylib.engine.cpu import threads
from mylib.net import atari, discrete
from mylib.net.common import Net
from mylib.net.encoders import make_encoder

ACTIONS, RINGS, CAPACITY = 3, 2, 16
ONCE = dict(ignore_obs_next=True, save_only_last_obs=True)


class Game(NamedTuple):
    """Blots on a still scenery or, if `busy`, noise. Episodes begin padded or with real frames."""

    shape: tuple[int, int, int] = (3, 20, 72)
    busy: bool = False

    def frames(self, rng, count):
        size = (count, *self.shape[1:])
        frames = np.random.default_rng(0).integers(256, size=size[1:], dtype=np.uint8)
        frames = (
            rng.integers(256, size=size, dtype=np.uint8)
            if self.busy
            else frames + np.zeros(size, np.uint8)
        )
        for frame in frames:
            y, x = rng.integers(size[1:])
            frame[y : y + 2, x : x + 3] = rng.integers(256)
        return frames

    def stacks(self, rng, count):
        return self.frames(rng, count * self.shape[0]).reshape(count, *self.shape)

    def fill(self, buffer, steps=27, seed=0):
        rng = np.random.default_rng(seed)
        obs = self.stacks(rng, RINGS)
        for _ in range(steps):
            obs_next = np.concatenate([obs[:, 1:], self.frames(rng, RINGS)[:, None]], 1)
            rows = Batch(obs=obs, obs_next=obs_next, act=rng.integers(ACTIONS, size=RINGS))
            rows.rew = rng.normal(size=RINGS)
            rows.terminated, rows.truncated = rng.random((2, RINGS)) < 0.12
            buffer.add(rows, np.arange(RINGS))
            fresh = self.stacks(rng, RINGS)
            fresh[0] = fresh[0, -1]
            obs = np.where((rows.terminated | rows.truncated)[:, None, None, None], fresh, obs_next)
        return buffer


def compact(kind, *sizes, **options):
    def make(game):
        net = kind(*game.shape, *sizes, hidden_size=7, gains=(0.3, 1.7), **options)
        net.set_background(game.stacks(np.random.default_rng(1), 2) + 0.25)
        return net

    return make


def nature(kind, *sizes, **options):
    def make(game):
        net = kind(*game.shape, ACTIONS, *sizes, **options)
        with torch.no_grad():  # or bytes give huge values
            next(net.parameters()).div_(255)
        return net

    return make


def encoded(game, outputs=0):
    return Net(make_encoder(spaces.Box(0, 255, game.shape, np.uint8)), outputs, [6])


def gentle(weights):
    """Steps so small that no ReLU is pushed over by rounding."""
    (optim := adam(weights)).param_groups[0]["lr"] = 1e-4
    return optim


def value(net, kind=policies.DQNPolicy, *atoms, **options):
    def make(game):
        model, given = net(game), {"estimation_step": 3, "target_update_freq": 2, **options}
        return kind(model, gentle(model.parameters()), 0.9, *atoms, **given)

    return make


def ppo(net):
    def make(game):
        trunk = net(game)
        nets = discrete.Actor(trunk, ACTIONS, softmax_output=False), discrete.Critic(trunk)
        optim = gentle(nn.ModuleList(nets).parameters())
        return policies.PPOPolicy(*nets, optim, action_space=spaces.Discrete(ACTIONS))

    return make


class Case(NamedTuple):
    policy: object
    game: Game = Game()
    buffer: object = VectorReplayBuffer
    layout: dict | None = ONCE
    size: int = 11

    def made(self, engine="auto"):
        np.random.seed(0)
        torch.manual_seed(0)
        (policy := self.policy(self.game)).use_engine(engine)
        layout = self.layout and self.layout | {"stack_num": self.game.shape[0]}
        return policy, self.game.fill(self.buffer(RINGS * CAPACITY, RINGS, **(layout or {})))

    def learn(self, policy, buffer, count=3):
        if isinstance(policy, policies.PGPolicy):
            return [policy.update(0, buffer, batch_size=self.size, repeat=1)]
        return list(policy.update_round(count, self.size, buffer))


WIDE = Game((2, 36, 44))
QR = value(
    compact(atari.CompactQRDQN, ACTIONS, 5),
    *(policies.QRDQNPolicy, 5),
    advantage_learning=0.4,
    td_priorities=True,
    average_updates=3,
)
CASES = {
    "qrdqn": Case(QR, buffer=prioritized),
    "qrdqn-busy": Case(QR, Game((4, 12, 16), busy=True), size=70),
    "qrdqn-whole-stacks": Case(QR, layout=None, size=1),
    "qrdqn-copied": Case(QR, layout={"save_only_last_obs": True}),
    "dqn": Case(value(compact(atari.CompactDQN, ACTIONS, dueling=False))),
    "c51": Case(value(compact(atari.CompactC51, ACTIONS, 7), policies.C51Policy, 7)),
    "cql-nature": Case(value(nature(atari.QRDQN, 3), policies.DiscreteCQLPolicy, 3), WIDE),
    "dqn-nature": Case(value(nature(atari.DQN)), WIDE._replace(busy=True)),
    "c51-nature": Case(value(nature(atari.C51, 7), policies.C51Policy, 7), WIDE),
    "rainbow": Case(value(nature(atari.Rainbow, 7, is_noisy=False), policies.C51Policy, 7), WIDE),
    "dqn-encoded": Case(value(partial(encoded, outputs=ACTIONS)), WIDE),
    "ppo": Case(ppo(compact(atari.CompactFeatures)), layout=None),
    "ppo-encoded": Case(ppo(encoded), WIDE, layout=None),
    "ppo-nature": Case(ppo(nature(atari.DQN, features_only=True)), WIDE, layout=None),
}


def gradients(policy):
    """Each as a share of its largest, as the weights hardly move."""
    return [
        (one.grad / one.grad.abs().max()).double()
        for one in policy.parameters()
        if one.grad is not None
    ]


@pytest.mark.parametrize("name", CASES)
def test_each_network_equals_autograd(name, tapes):
    case = CASES[name]
    ours, (plain, rows) = case.made(), case.made("plain")
    assert ours[0].describe_engine() == "compiled"
    with by_kernels():
        found = case.learn(*ours), numbers_of(*ours)
    plain.double()
    with in_float64():
        wanted = case.learn(plain, rows), numbers_of(plain, rows)
    assert_alike(found, wanted, tolerance=1e-3)
    torch.testing.assert_close(gradients(ours[0]), gradients(plain), rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", mostly_thorough(CASES, "qrdqn", "rainbow", "ppo"))
def test_acting_equals_forward_for_any_number_of_envs(name, tapes):
    case, rng = CASES[name], np.random.default_rng(0)
    policy, _ = case.made()
    with torch.no_grad():  # or the biases choose one action for all
        for weight in policy.parameters():
            weight.mul_(3 * (weight.ndim > 1 or weight.min() == 1))
    twin, chosen = copy.deepcopy(policy), set()
    for count in (16, 9, 16, 1, 37):
        obs = case.game._replace(busy=count > 16).stacks(rng, count)
        wanted = to_numpy(twin(Batch(obs=obs, info={})).act)
        np.testing.assert_array_equal(policy.quick_chooser()(obs), wanted)
        chosen.update(wanted)
    assert len(chosen) > 1


@pytest.mark.parametrize("kind", [VectorReplayBuffer, prioritized])
def test_frames_are_read_in_place_while_the_buffer_fills_and_wraps(kind):
    case, results = Case(QR, buffer=kind, size=40), []
    for engine in ("auto", "plain"):
        policy, buffer = case.made(engine)
        buffer.reset()
        figures = []
        for seed, steps in enumerate([1, 2, 9, 40]):
            case.game.fill(buffer, steps, seed)
            with counted() as work:
                figures += case.learn(policy, buffer, 2)
            assert work.plays == (engine == "auto")
        results.append((figures, numbers_of(policy, buffer)))
    assert_alike(*results, tolerance=1e-3)


@pytest.mark.parametrize("name", ["qrdqn-busy", "cql-nature"])
def test_the_number_of_threads_changes_no_bit(name, monkeypatch):
    monkeypatch.setattr(threads, "_cores", lambda: 4)
    results = []
    for count in (1, 4):
        made = CASES[name].made()
        with monkeypatch.context() as patch, by_kernels():
            patch.setattr(torch, "get_num_threads", partial(int, count))
            results.append((CASES[name].learn(*made, 8), numbers_of(*made)))
    assert_alike(*results, tolerance=0)


CHANGES = {
    "padding": lambda net: setattr(net.convolutions[2], "padding_mode", "circular"),
    "activation": lambda net: net.convolutions.__setitem__(1, nn.Tanh()),
    "hook": lambda net: net.patches.register_forward_hook(lambda _, __, out: 2 * out),
    "layout": lambda net: net.to(memory_format=torch.contiguous_format),
    "background": lambda net: net.patches.background.add_(40),
    "gains": lambda net: net.patches.gains.mul_(2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_network_that_is_changed_in_mid_run_is_trained_as_it_then_is(change):
    case, results = CASES["qrdqn"], []
    for engine in ("auto", "plain"):
        policy, buffer = case.made(engine)
        case.learn(policy, buffer, 1)
        CHANGES[change](policy.model)
        results.append((case.learn(policy, buffer, 1), numbers_of(policy, buffer)))
    assert_alike(*results, tolerance=1e-3)


def test_frames_of_floats_go_to_torch():
    policy, _ = CASES["qrdqn"].made()
    obs = Game().stacks(np.random.default_rng(0), 2)
    assert policy.quick_chooser()(obs) is not None
    assert policy.quick_chooser()(obs.astype(np.float32)) is None
