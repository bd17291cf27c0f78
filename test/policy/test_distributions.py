"""C51, IQN, and the options that every value policy shares."""

import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import Table, row, same_weights, thorough, through_a_file

from mylib.core import NonFiniteError, UsageError
from mylib.data import (
    Batch,
    Collector,
    PrioritizedReplayBuffer,
    PrioritizedVectorReplayBuffer,
    ReplayBuffer,
    VectorReplayBuffer,
)
from mylib.data.transitions import Transitions
from mylib.env import DummyVectorEnv, MaskFromInfo
from mylib.net.common import Net
from mylib.net.discrete import ImplicitQuantileNetwork, NoisyLinear
from mylib.net.encoders import make_encoder
from mylib.policy import (
    C51Policy,
    DQNPolicy,
    ImitationPolicy,
    IQNPolicy,
    QRDQNPolicy,
    RainbowPolicy,
)
from mylib.trainer import offpolicy_trainer

KINDS = [DQNPolicy, C51Policy, RainbowPolicy, QRDQNPolicy, IQNPolicy]


def make_policy(kind, space, actions, dueling=False, noisy=False, atoms=5, width=8, **options):
    layers = {"linear_layer": NoisyLinear if noisy else torch.nn.Linear}
    mlp = partial(Net, make_encoder(space), hidden_sizes=[width], **layers)
    heads = (layers, layers) if dueling else None
    if issubclass(kind, IQNPolicy):
        net = ImplicitQuantileNetwork(mlp(), actions.n, [width], dueling=dueling, **layers)
    elif issubclass(kind, QRDQNPolicy):
        net = mlp(actions.n, num_atoms=atoms, dueling_param=heads)
        options["num_quantiles"] = atoms
    elif issubclass(kind, C51Policy):
        net = mlp(actions.n, num_atoms=atoms, dueling_param=heads, softmax=True)
        options["num_atoms"] = atoms
    else:
        net = mlp(actions.n, dueling_param=heads)
    return kind(net, torch.optim.Adam(net.parameters(), 1e-2), action_space=actions, **options)


def cartpole(kind, prioritized=False, seed=0, **options):
    np.random.seed(seed)
    torch.manual_seed(seed)
    envs = DummyVectorEnv([lambda: gym.make("CartPole-v1")] * 2)
    envs.seed(seed)
    policy = make_policy(kind, envs.observation_space[0], envs.action_space[0], **options)
    buffer = VectorReplayBuffer(60, 2)
    if prioritized:
        buffer = PrioritizedVectorReplayBuffer(60, 2, alpha=0.6, beta=0.4)
    collector = Collector(policy, envs, buffer, exploration_noise=True)
    collector.collect(n_step=20, random=True)
    return policy, collector


def c51(rows, **options):
    model = Table(rows)
    optim = torch.optim.SGD(model.parameters(), 0)
    return C51Policy(model, optim, num_atoms=3, v_min=-1, v_max=1, **options)


def test_c51_loss_by_hand():
    policy, buffer = (
        c51([[[0.2, 0.3, 0.5]]], discount_factor=0.75),
        PrioritizedReplayBuffer(1, 1, 1),
    )
    buffer.add(row(0, 0.5, obs_next=0))
    batch = policy.process_fn(buffer[:], buffer, np.arange(1))
    assert batch.returns.tolist() == [[-0.25, 0.5, 1.25]]
    assert policy._target_dist(batch)[0].tolist() == pytest.approx([0.05, 0.3, 0.65])  # noqa: SLF001
    assert policy.loss_of(Transitions.of(batch)).priority.item() == pytest.approx(0.89221, abs=1e-5)
    assert policy.update(1, buffer)["loss"] == pytest.approx(0.89221, abs=1e-5)


def test_c51_takes_the_distribution_where_the_n_steps_end():
    policy, buffer = c51(np.eye(3)[:, None], discount_factor=1, estimation_step=2), ReplayBuffer(2)
    for t in range(2):
        buffer.add(row(t, obs_next=t + 1))
    batch = policy.process_fn(buffer[:1], buffer, np.arange(1))
    assert policy._target_dist(batch).tolist() == [[0, 0, 1]]  # noqa: SLF001


def test_c51_acts_on_the_mean():
    assert c51([[[0.6, 0, 0.4], [0, 1, 0], [0.5, 0.1, 0.4]]])(Batch(obs=[0])).act == 1


def test_iqn_loss_by_hand():
    class Given(Table):
        def forward(self, obs, sample_size, state=None, info=None):
            return (super().forward(obs)[0], torch.tensor([[0.1, 0.5]])), state

    model = Given([[[0.0, 1.0], [2.0, 4.0]]])
    policy = IQNPolicy(model, torch.optim.SGD(model.parameters(), 0))
    batch = Batch(obs=[0], act=[0], returns=torch.tensor([[0.5, 3.0]]))
    expected = (0.1 * (0.125 + 2.5) + 0.5 * (0.125 + 1.5)) / 2
    assert policy.learn(batch)["loss"] == pytest.approx(expected) and batch.weight == 2.125


def test_iqn_draws_as_many_fractions_as_each_use_asks():
    sizes = dict(sample_size=6, online_sample_size=3, target_sample_size=4, target_update_freq=1)
    policy, collector = cartpole(IQNPolicy, **sizes)
    batch = collector.buffer[:2]
    assert policy(batch).taus.shape == (2, 3) and policy(batch).logits.shape == (2, 2, 3)
    assert policy(batch, model="model_old").taus.shape == (2, 4)
    assert policy.eval()(batch).taus.shape == (2, 6)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.parametrize("share", [0, *map(thorough, range(1, 5))])
def test_every_combination_of_options_learns_for_a_few_updates(kind, share):
    """Each share deals all the combinations out among the five kinds."""
    combinations = list(itertools.product((False, True), repeat=7))
    dealt = combinations[(KINDS.index(kind) + share) % 5 :: 5]
    for double, dueling, many, noisy, huber, soft, prioritized in dealt:
        policy, collector = cartpole(
            kind,
            prioritized,
            dueling=dueling,
            noisy=noisy,
            is_double=double,
            estimation_step=3 if many else 1,
            clip_loss_grad=huber,
            target_update_freq=1 if soft else 2,
            tau=0.1 if soft else 1.0,
        )
        before = {name: weight.clone() for name, weight in policy.named_parameters()}
        assert all(np.isfinite(policy.update(16, collector.buffer)["loss"]) for _ in range(3))
        collector.collect(n_step=2)
        unmoved = [name for name, now in policy.named_parameters() if now.equal(before[name])]
        assert not [name for name in unmoved if name.endswith(("weight", "_W"))]
        if prioritized:
            assert np.ptp(collector.buffer[:].weight) > 0


class Chain(gym.Env):
    """Two steps. The first pays 0 or 4 with equal chances, and the second 4 one time in four."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(1)
    rewards = itertools.cycle([0, 0, 4, 0] * 3 + [0, 4, 4, 4])

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return self.t, next(self.rewards), self.t == 2, False, {}


@pytest.mark.parametrize(
    "kind", [C51Policy, QRDQNPolicy, thorough(IQNPolicy)], ids=lambda k: k.__name__
)
def test_the_returns_of_a_chain_are_recovered(kind):
    """Discounted by a half, the first state's are 0, 2, 4 and 6, at odds of 3 : 1 : 3 : 1."""
    options = {
        C51Policy: dict(atoms=4, v_min=0, v_max=6),
        QRDQNPolicy: dict(atoms=8, clip_loss_grad=False),
        IQNPolicy: dict(clip_loss_grad=False, sample_size=4000),
    }[kind]
    env = Chain()
    both = (env.observation_space, env.action_space)
    policy = make_policy(
        kind, *both, width=32, discount_factor=0.5, target_update_freq=20, **options
    )
    Collector(policy, DummyVectorEnv([Chain]), buffer := ReplayBuffer(16)).collect(n_step=16)
    policy.lr_scheduler = torch.optim.lr_scheduler.LinearLR(policy.optim, 1, 0.01, 700)
    for _ in range(700):
        policy.update(128, buffer)
    found = policy.eval()(Batch(obs=[0, 1])).logits[:, 0].detach()
    if kind is not C51Policy:  # the share of the quantiles near each return
        found = ((found[:, :, None] - torch.tensor([0, 2, 4, 6])).abs() < 0.5).float().mean(1)
    expected = np.array([[3, 1, 3, 1], [6, 0, 2, 0]]) / 8
    np.testing.assert_allclose(found, expected, atol=0.04 if kind is IQNPolicy else 0.02)


def test_a_soft_copy_moves_the_target_part_of_the_way():
    model = Table([[0.0]])
    policy = DQNPolicy(model, torch.optim.SGD(model.parameters(), 0.25), 1, 1, 1, tau=0.25)
    for _ in range(3):
        policy.learn(Batch(obs=[0], act=[0], returns=torch.tensor([[16.0]])))
    assert policy.model_old.rows.item() == 0.75 * (8 / 4) + 12 / 4  # the online one went 0, 8, 12


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_each_update_draws_new_noise_for_both_networks_and_tests_use_none(kind):
    policy, collector = cartpole(kind, noisy=True, target_update_freq=1)
    layers = [layer for layer in policy.train().modules() if isinstance(layer, NoisyLinear)]
    noises = []
    for _ in range(2):
        policy.update(4, collector.buffer)
        noises += [tuple(layer.eps_p.tolist()) for layer in layers]
    assert len(set(noises)) == len(noises) and all(layer.training for layer in layers)
    assert not policy.model_old.training
    policy.eval()
    assert not any(layer.training for layer in layers)


@pytest.mark.parametrize("kind", [C51Policy, IQNPolicy, DQNPolicy], ids=lambda k: k.__name__)
def test_the_short_way_through_a_prioritized_update_equals_the_long_one(kind):
    class Long(kind):
        def process_fn(self, *args):
            return super().process_fn(*args)

    def trained(kind):
        policy, collector = cartpole(kind, True, estimation_step=2, target_update_freq=3)
        for _ in range(6):
            policy.update(8, collector.buffer)
        return [policy.state_dict(), collector.buffer[:].weight]

    torch.testing.assert_close(trained(kind), trained(Long))


@pytest.mark.thorough
@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize("kind", [RainbowPolicy, IQNPolicy], ids=lambda kind: kind.__name__)
def test_a_seed_repeats_on_two_threads_however_much_is_tested(kind, prioritized):
    def trained(episodes):
        policy, collector = cartpole(kind, prioritized, noisy=True, target_update_freq=5)
        tester = Collector(policy, DummyVectorEnv([lambda: gym.make("CartPole-v1")]))
        options = dict(overlap=True, verbose=False, show_progress=False)
        offpolicy_trainer(policy, collector, tester, 2, 40, 4, episodes, 8, **options)
        return policy

    assert same_weights(trained(1), trained(3))


@pytest.mark.parametrize("kind", [RainbowPolicy, IQNPolicy], ids=lambda kind: kind.__name__)
def test_state_carries_the_noise_and_the_fractions(kind, tmp_path):
    (policy, collector), (twin, other) = (
        cartpole(kind, True, seed, noisy=True, target_update_freq=2) for seed in (0, 1)
    )
    policy.update(8, collector.buffer)
    saved = [policy.state_dict(), policy.get_state(), collector.buffer.get_state()]
    loaders = (twin.load_state_dict, twin.set_state, other.buffer.set_state)
    for load, state in zip(loaders, through_a_file(saved, tmp_path)):
        load(state)
    for _ in range(3):
        assert twin.update(8, other.buffer) == policy.update(8, collector.buffer)


class Picky(gym.Env):
    """Refuses all but two of its five actions, which start at 3."""

    observation_space, action_space = spaces.Discrete(5, start=-2), spaces.Discrete(5, start=3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = self.np_random.permutation([1, 1, 0, 0, 0])
        return self.mask.argmax() - 2, {"legal": self.mask}

    def step(self, action):
        assert self.mask[action - 3]
        obs, info = self.reset()
        return (obs, 1.0, True, False, {}) if action == 3 else (obs, 0.0, False, False, info)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_masks_and_a_start_govern_every_choice(kind):
    envs = DummyVectorEnv([lambda: MaskFromInfo(Picky(), "legal")] * 2)
    envs.seed(0)
    policy = make_policy(
        kind, envs.observation_space[0], envs.action_space[0], target_update_freq=2
    )
    collector = Collector(
        policy, envs, buffer := VectorReplayBuffer(200, 2), exploration_noise=True
    )
    collector.collect(n_step=60, random=True)
    for eps in (0, 1):
        policy.set_eps(eps)
        collector.collect(n_step=60)
        policy.update(8, buffer)
    going = buffer[:][~buffer[:].done]
    chosen = policy(going, model="model_old", input="obs_next").act
    assert going.obs_next.mask[np.arange(len(going)), chosen].all()
    assert set(buffer[:].act) == set(range(5))


@pytest.mark.parametrize("reward", [np.nan, np.inf])
@pytest.mark.parametrize("kind", [C51Policy, IQNPolicy], ids=lambda kind: kind.__name__)
def test_a_non_finite_reward_spoils_neither_weights_nor_priorities(kind, reward):
    policy, collector = cartpole(kind, True, target_update_freq=1)
    collector.buffer.rew[1] = reward
    with pytest.raises(NonFiniteError, match="non-finite values in: rew"):
        policy.update(0, collector.buffer)
    assert same_weights(policy.model, policy.model_old) and (collector.buffer[:].weight == 1).all()


def test_imitation_weighs_its_rows_and_gives_their_losses_as_priorities():
    _, collector = cartpole(DQNPolicy, True)
    (buffer := collector.buffer).update_weight(np.arange(4), [1, 2, 3, 4])
    before, net = buffer[:].weight, Net(4, 2)
    optim = torch.optim.Adam(net.parameters())
    rows = buffer[:]
    losses = -net(rows.obs)[0].log_softmax(1)[range(len(rows)), rows.act].detach().numpy()
    result = ImitationPolicy(net, optim, action_space=spaces.Discrete(2)).update(0, buffer)
    assert result["loss"] == pytest.approx((before * losses).mean(), rel=1e-5)
    assert buffer[:].weight.argmin() == losses.argmax()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (C51Policy, {"v_min": 10}, "v_min must be below v_max"),
        (C51Policy, {"num_atoms": 1}, "at least 2"),
        (IQNPolicy, {"online_sample_size": 1}, "at least 2"),
        (DQNPolicy, {"tau": 0.1}, "set target_update_freq=1"),
        (DQNPolicy, {"tau": 2}, "tau must be from 0 to 1"),
        (IQNPolicy, {"action_space": spaces.Box(-1, 1)}, "needs a task with Discrete actions"),
        (RainbowPolicy, {"action_space": spaces.MultiBinary(2)}, "with Discrete actions"),
    ],
)
def test_bad_arguments_are_refused(kind, options, message):
    with pytest.raises(UsageError, match=message):
        kind(Net(1, 1), None, **options)


def test_a_model_with_the_wrong_number_of_atoms_is_refused():
    with pytest.raises(UsageError, match=r"\[batch, actions, 3\] probabilities"):
        c51([[[0.5, 0.5]]])(Batch(obs=[0]))
