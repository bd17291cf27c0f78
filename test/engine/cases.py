"""Policies of odd sizes with every option, random rows for them, and who made their updates."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.distributions import Categorical, Independent, Normal
from torch.optim import Adam, AdamW, RMSprop, lr_scheduler

from mylib import policy as policies
from mylib.data import Batch, PrioritizedVectorReplayBuffer, VectorReplayBuffer
from mylib.engine import selection
from mylib.engine.cpu.tape import Tape
from mylib.net import continuous, discrete
from mylib.net.common import Net
from mylib.net.encoders import Standardize, make_encoder
from mylib.net.layers import frame_convolutions

VECTORS, MOVES, PUSHES = spaces.Box(-2, 2, (5,)), spaces.Discrete(3), spaces.Box(-1, 1, (2,))
GRID, BYTES = spaces.MultiDiscrete([2, 3, 4]), spaces.Box(0, 200, (3,), np.uint8)
MIXED = spaces.Dict(
    at=spaces.Box(-3, 9, (2, 2), np.float64),
    room=spaces.Discrete(4, start=-2),
    more=spaces.Dict(flags=spaces.MultiBinary(2), grid=GRID),
)
ACTIVATIONS = [nn.ReLU, nn.Tanh, nn.Sigmoid, nn.SiLU, nn.Mish, nn.GELU, nn.Identity, None]
ACTIVATIONS += [partial(nn.LeakyReLU, 0.3), partial(nn.ELU, 0.7)]


def adam(weights, kind=Adam, **options):
    """With a large ε, so that a step follows the size of a gradient and not only its sign."""
    return kind(weights, 0.02, eps=0.05, **options)


def in_groups(weights):
    first, *others = weights
    return adam([{"params": [first], "lr": 0.05, "betas": (0.5, 0.9)}, {"params": others}])


class Case(NamedTuple):
    """`policy` takes this case, for its spaces and its networks."""

    policy: Callable
    obs: spaces.Space = VECTORS
    act: spaces.Space = MOVES
    hidden: tuple[int, ...] = (9, 7)
    activation: Callable | None = nn.ReLU
    norm: Callable | None = None
    linear: Callable = nn.Linear
    optimizer: Callable = adam
    standardizes: bool = False
    masks: bool = False
    buffer: Callable = VectorReplayBuffer
    lengths: tuple[int, ...] = (31, 0, 6, 20)  # rings of 20: wrapped, empty, short and just full
    seen: Callable = lambda buffer: buffer
    size: int = 11

    @property
    def outputs(self):
        if isinstance(self.act, spaces.Box):
            return int(np.prod(self.act.shape))
        return int(self.act.n if isinstance(self.act, spaces.Discrete) else self.act.nvec.sum())

    def net(self, outputs=0, **options):
        encoder = make_encoder(self.obs)
        if self.standardizes:
            encoder = Standardize(encoder)
            encoder.mean.normal_()
            encoder.std.uniform_(1, 2)
        layers = dict(norm_layer=self.norm, activation=self.activation, linear_layer=self.linear)
        return Net(encoder, outputs, self.hidden, **layers, **options)

    def optim(self, *nets):
        return self.optimizer(nn.ModuleList(nets).parameters())

    def observations(self, rng, count):
        obs = drawn(self.obs, rng, count)
        if not self.masks:
            return obs
        mask = rng.random((count, self.outputs)) < 0.5
        counts = self.act.nvec if isinstance(self.act, spaces.MultiDiscrete) else [self.outputs]
        for part in np.split(mask, np.cumsum(counts)[:-1], 1):
            part[np.arange(count), rng.integers(part.shape[1], size=count)] = True
        return Batch(obs=obs, mask=mask)

    def fill(self, buffer, lengths, seed=0):
        rng = np.random.default_rng(seed)
        stride, count = len(lengths), len(lengths) * max(lengths)
        obs = self.observations(rng, count + stride)
        rows = Batch(obs=obs[:count], obs_next=obs[stride:], rew=rng.normal(size=count))
        rows.act = self._actions(rng, rows.obs, count)
        rows.terminated, rows.truncated = rng.random((2, count)) < 0.12
        for step in range(max(lengths)):
            rings = np.flatnonzero(np.array(lengths) > step)
            buffer.add(rows[step * stride + rings], rings)
        return buffer

    def made(self, engine="auto", seed=0):
        np.random.seed(seed)
        torch.manual_seed(seed)
        (policy := self.policy(self)).use_engine(engine)
        buffer = self.buffer(20 * len(self.lengths), len(self.lengths))
        return policy, self.seen(self.fill(buffer, self.lengths))

    def learn(self, policy, buffer, count=5):
        if isinstance(policy, policies.PGPolicy):
            sizes = dict(batch_size=self.size, repeat=2)
            return [policy.update(0, buffer, **sizes) for _ in range(-(-count // 3))]
        return list(policy.update_round(count, self.size, buffer))

    def _actions(self, rng, obs, count):
        if not self.masks:
            return drawn(self.act, rng, count)
        preference = obs.mask + rng.random(obs.mask.shape)
        if isinstance(self.act, spaces.Discrete):
            return preference.argmax(1)
        parts = np.split(preference, np.cumsum(self.act.nvec)[:-1], 1)
        return np.stack([part.argmax(1) for part in parts], 1)


def drawn(space, rng, count):
    if isinstance(space, spaces.Dict):
        return Batch({key: drawn(part, rng, count) for key, part in space.items()})
    shape = (count, *space.shape)
    if isinstance(space, spaces.Box):
        return rng.uniform(space.low, space.high, shape).astype(space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return rng.integers(2, size=shape, dtype=space.dtype)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return space.start + rng.integers(counts, size=shape)


def value(kind=policies.DQNPolicy, atoms=1, dueling=None, schedule=None, **options):
    def make(case):
        softmax = kind is policies.C51Policy
        net = case.net(case.outputs, num_atoms=atoms, softmax=softmax, dueling_param=dueling)
        given = {"estimation_step": 3, "target_update_freq": 2, **options}
        optim, counts = case.optim(net), [atoms] * (atoms > 1)
        return kind(net, optim, 0.9, *counts, lr_scheduler=schedule and schedule(optim), **given)

    return make


def actor_critic(kind, head=None, learns_alpha=False, **options):
    def make(case):
        actor = continuous.ActorProb if kind is policies.SACPolicy else continuous.Actor
        nets = [actor(case.net(), case.outputs, **(head or {}))]
        for _ in range(1 if kind is policies.DDPGPolicy else 2):
            nets.append(continuous.Critic(case.net(case.outputs, concat=True), [3]))
        parts, given = [part for net in nets for part in (net, case.optim(net))], dict(options)
        if learns_alpha:
            log_alpha = torch.tensor([-0.5], requires_grad=True)
            given["alpha"] = (-2.0, log_alpha, adam([log_alpha]))
        return kind(*parts, **{"tau": 0.2, "estimation_step": 2, **given}, action_space=case.act)

    return make


def gradient(kind=policies.PPOPolicy, head=None, shares=False, **options):
    def make(case):
        trunks = [case.net()] * 2 if shares else [case.net(), case.net()]
        if isinstance(case.act, spaces.Box):
            actor = continuous.ActorProb(trunks[0], case.outputs, **(head or {}))
            critic = continuous.Critic(trunks[1])
        else:
            actor = discrete.Actor(trunks[0], case.outputs, **(head or {"softmax_output": False}))
            critic = discrete.Critic(trunks[1], [3])
        given = dict(observation_space=case.obs, action_space=case.act, ent_coef=0.1) | options
        return kind(actor, critic, case.optim(actor, critic), **given)

    return make


def one_cycle(optim):
    """It changes Adam's first beta too."""
    return lr_scheduler.OneCycleLR(optim, 0.1, total_steps=12, base_momentum=0.3)


def doubled_rewards(buffer):
    return buffer.view(relabel={"rew": lambda _, rew: 2 * rew})


prioritized = partial(PrioritizedVectorReplayBuffer, alpha=0.7, beta=0.6)
HEADS, PROBS = ({"hidden_sizes": [5]}, {"hidden_sizes": [2]}), {"softmax_output": True}
FREE = {"unbounded": True, "conditioned_sigma": True}
qr, c51 = partial(value, policies.QRDQNPolicy, 5), partial(value, policies.C51Policy, 7)
cql = partial(value, policies.DiscreteCQLPolicy, 3, min_q_weight=0.7)
ddpg, td3, sac = (
    partial(actor_critic, kind)
    for kind in (policies.DDPGPolicy, policies.TD3Policy, policies.SACPolicy)
)
a2c, pushing = partial(gradient, policies.A2CPolicy), partial(Case, act=PUSHES)
CASES = {
    "dqn": Case(value()),
    "dqn-alone": Case(value(target_update_freq=0, estimation_step=1), hidden=(), size=1),
    "dqn-single-huber": Case(value(is_double=False, clip_loss_grad=True), lengths=(45, 45)),
    "dqn-dueling-masked": Case(value(dueling=HEADS), masks=True),
    "dqn-soft-averaged": Case(value(tau=0.3, average_updates=3), standardizes=True),
    "dqn-prioritized": Case(value(estimation_step=25), buffer=prioritized),
    "dqn-raw-weights": Case(value(), buffer=partial(prioritized, weight_norm=False)),
    "dqn-norm": Case(value(), norm=nn.LayerNorm, linear=partial(nn.Linear, bias=False)),
    "dqn-mixed": Case(value(), MIXED, masks=True),
    "dqn-bytes": Case(value(), BYTES),
    "dqn-adamw": Case(value(), optimizer=partial(adam, kind=AdamW, weight_decay=0.3)),
    "dqn-decay": Case(value(), optimizer=partial(adam, weight_decay=0.3)),
    "dqn-rmsprop": Case(value(), optimizer=partial(adam, kind=RMSprop, weight_decay=0.3)),
    "dqn-groups": Case(value(), optimizer=in_groups),
    "dqn-decaying": Case(value(schedule=partial(lr_scheduler.ExponentialLR, gamma=0.6))),
    "dqn-one-cycle": Case(value(schedule=one_cycle)),
    "dqn-compact": Case(value(), buffer=partial(prioritized, ignore_obs_next=True), masks=True),
    "dqn-relabelled": Case(value(), seen=doubled_rewards),
    "dqn-some-rows": Case(value(), seen=lambda buffer: buffer.view(rows=np.arange(3, 17))),
    "qrdqn": Case(qr(dueling=HEADS), masks=True, buffer=prioritized),
    "dqn-advantage": Case(value(advantage_learning=0.6), masks=True),
    "qrdqn-advantage": Case(qr(advantage_learning=0.6, td_priorities=True), buffer=prioritized),
    "qrdqn-large": Case(value(policies.QRDQNPolicy, 130), hidden=(272, 256), size=33),
    "c51-advantage": Case(c51(v_min=-2, v_max=3, advantage_learning=0.6)),
    "cql-advantage": Case(cql(advantage_learning=0.6)),
    "qrdqn-pinball": Case(qr(clip_loss_grad=False, is_double=False)),
    "c51": Case(c51(v_min=-2, v_max=3, dueling=HEADS), masks=True, buffer=prioritized),
    "cql": Case(cql(), buffer=prioritized),
    "cql-masked": Case(cql(), masks=True),
    "ddpg": pushing(ddpg({"max_action": np.float32(2)}), buffer=prioritized),
    "ddpg-mixed": Case(ddpg(tau=1.0), MIXED, spaces.Box(-1, 1, (2, 2)), standardizes=True),
    "td3": pushing(td3(policy_noise=0.6, update_actor_freq=3), buffer=prioritized),
    "td3-unclipped": pushing(td3(noise_clip=0), buffer=partial(prioritized, ignore_obs_next=True)),
    "sac": pushing(sac(FREE, learns_alpha=True), norm=nn.LayerNorm, buffer=prioritized),
    "sac-fixed": pushing(sac(alpha=0.4), activation=nn.Tanh),
    "a2c": Case(a2c(shares=True, max_grad_norm=0.3, reward_normalization=True)),
    "a2c-gaussian": pushing(a2c(), optimizer=partial(adam, kind=RMSprop)),
    "ppo": Case(gradient(eps_clip=0.05, value_clip=True, dual_clip=1.02), masks=True),
    "ppo-raw": Case(gradient(advantage_normalization=False, recompute_advantage=True, ent_coef=0)),
    "ppo-grid": Case(gradient(shares=True), act=GRID, masks=True, norm=nn.LayerNorm),
    "ppo-stops": pushing(gradient(target_kl=1e-3, norm_obs=True)),
    "ppo-apart": Case(gradient(max_grad_norm=0.05, clip_apart=True), optimizer=in_groups),
    "ppo-mixed": Case(gradient(norm_obs=True), MIXED, lengths=(3,), size=1),
    "ppo-gaussian": pushing(gradient(head=FREE, shares=True), activation=nn.Tanh),
    "ppo-probs": Case(gradient(head=PROBS, dist_fn=Categorical)),
    "ppo-logits": Case(gradient(dist_fn=lambda logits: Categorical(logits=logits)), masks=True),
    "ppo-normal": pushing(gradient(dist_fn=Normal)),
    "ppo-independent": pushing(gradient(dist_fn=lambda *both: Independent(Normal(*both), 1))),
}


def mostly_thorough(values, *usual):
    """As parameters, of which only the `usual` are in every run of the tests."""
    return [pytest.param(v, marks=[] if v in usual else [pytest.mark.thorough]) for v in values]


@contextmanager
def in_float64():
    """The library's networks cast what they are given to float32, by these two names."""
    with (
        mock.patch.object(torch, "float32", torch.float64),
        mock.patch.object(torch.Tensor, "float", torch.Tensor.double),
        mock.patch.object(frame_convolutions, "is_traced", lambda: True),  # or NumPy would cast
    ):
        yield


@dataclass
class Work:
    plays: int = 0  # of tapes
    plain_steps: int = 0


@contextmanager
def counted():
    work, play, step_down = Work(), Tape.play, selection.step_down

    def counted_play(*args):
        work.plays += 1
        return play(*args)

    def counted_step(*args):
        work.plain_steps += 1
        return step_down(*args)

    with (
        mock.patch.object(Tape, "play", counted_play),
        mock.patch.object(selection, "step_down", counted_step),
    ):
        yield work


@contextmanager
def by_kernels():
    with counted() as work:
        yield
    assert work.plays and not work.plain_steps


def numbers_of(policy, buffer):
    """All that an update changes, with the next draws in place of the generators."""
    found = {name: one.double().clone() for name, one in policy.state_dict().items()}
    for objective in policy.list_objectives():
        weights = [one for group in objective.optim.param_groups for one in group["params"]]
        for place, weight in enumerate(weights):
            state = {"weight": weight.detach(), **objective.optim.state.get(weight, {})}
            found |= {f"{objective.name} {place} {k}": v.double().clone() for k, v in state.items()}
    if own := buffer.row_store.priorities:
        found["masses"] = torch.tensor(own.masses)
    return found | {"draws": torch.tensor(buffer.sample_indices(9))}


def assert_alike(found, wanted, tolerance=2e-4):
    """Each is the figures of some updates, and `numbers_of` after them."""
    assert found[1].keys() == wanted[1].keys()
    for key, numbers in wanted[1].items():
        assert found[1][key].allclose(numbers, tolerance, tolerance / 10), key
    for ours, theirs in zip(found[0], wanted[0], strict=True):
        assert ours.keys() == theirs.keys()
        for key, figure in theirs.items():
            assert ours[key] == pytest.approx(figure, rel=tolerance, abs=tolerance / 10), key
