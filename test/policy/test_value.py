import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import Counter, Fixed, Table, cartpole_parts, row, same_weights, through_a_file

from mylib.core import NonFiniteError
from mylib.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer
from mylib.env import DummyVectorEnv
from mylib.net.common import Net
from mylib.policy import BasePolicy, DQNPolicy, QRDQNPolicy


def table_policy(rows, kind=DQNPolicy, lr=0.0, **options):
    model = Table(rows)
    return kind(model, torch.optim.SGD(model.parameters(), lr), **options)


def buffer_of(*rows):
    buffer = ReplayBuffer(len(rows))
    for one in rows:
        buffer.add(one)
    return buffer


def targets(policy, buffer):
    batch, indices = buffer.sample(0)
    return policy.process_fn(batch, buffer, indices).returns.tolist()


def test_only_termination_ends_a_return_without_a_bootstrap():
    buffer = buffer_of(
        row(0, 1, obs_next=0),
        row(0, 2, terminated=True, obs_next=1),
        row(0, 1, obs_next=0),
        row(0, 2, truncated=True, obs_next=1),
        row(0, 2, terminated=True, truncated=True, obs_next=1),
        row(0, 2, obs_next=1),  # the newest row
    )
    policy = table_policy([[0.0], [8.0]], discount_factor=0.5, estimation_step=3)
    assert np.ravel(targets(policy, buffer)).tolist() == [2, 2, 1 + 1 + 2, 2 + 4, 2, 2 + 4]


def test_episodic_returns_by_hand():
    buffer = buffer_of(
        row(0, 1), row(0, 2, terminated=True), row(0, 1), row(0, 2, truncated=True), row(0, 2)
    )
    batch, indices = buffer.sample(0)
    plain, _ = BasePolicy.compute_episodic_return(batch, buffer, indices, gamma=0.5, gae_lambda=1)
    assert plain.tolist() == [2, 2, 2, 2, 2]
    # With every value 8, the TD errors are -3, -6, -3, -2 and -2.
    eights = torch.full((5, 1), 8.0)
    returns, advantages = BasePolicy.compute_episodic_return(
        batch, buffer, indices, eights, eights, gamma=0.5, gae_lambda=0.5
    )
    assert advantages.tolist() == [-4.5, -6, -3.5, -2, -2] == (returns - 8).tolist()


def test_the_value_of_a_terminal_state_is_never_used():
    buffer = buffer_of(row(0, 3, terminated=True, obs_next=1))
    assert targets(table_policy([[0.0], [np.inf]]), buffer) == [[3]]


@pytest.mark.parametrize(("is_double", "target"), [(True, 3), (False, 7)])
def test_double_q_lets_the_online_network_choose(is_double, target):
    policy = table_policy(
        [[3.0, 7.0]], discount_factor=1, target_update_freq=9, is_double=is_double
    )
    policy.model.rows.data = torch.tensor([[1.0, 0.0]])
    assert targets(policy, buffer_of(row(0, obs_next=0))) == [[target]]


@pytest.mark.parametrize(("huber", "loss"), [(False, (9 + 2 * 0.25) / 2), (True, (2.5 + 0.25) / 2)])
def test_dqn_loss_by_hand(huber, loss):
    policy = table_policy([[1.0, 2.0]], clip_loss_grad=huber)
    batch = Batch(obs=[0, 0], act=[0, 1], returns=torch.tensor([[4.0], [1.5]]), weight=[1, 2])
    assert policy.learn(batch) == {"loss": loss}
    assert batch.weight.tolist() == [3, -0.5]


def test_qrdqn_loss_by_hand():
    policy = table_policy([[[0.0, 1.0], [2.0, 4.0]]], QRDQNPolicy, num_quantiles=2)
    batch = Batch(obs=[0], act=[0], returns=torch.tensor([[0.5, 3.0]]))
    assert policy(batch).act.tolist() == [1]
    assert policy.learn(batch) == {"loss": 0.90625} and batch.weight.tolist() == [2.125]


@pytest.mark.parametrize(("act", "error"), [(0, 1 - 0.25 * (5 - 1) - 1), (1, 1 - 5)])
def test_advantage_learning_lowers_only_the_targets_of_worse_actions(act, error):
    buffer = buffer_of(row(0, 1, terminated=True, act=act, obs_next=0))
    policy = table_policy([[1.0, 5.0]], advantage_learning=0.25)
    assert policy.priorities_of(buffer, np.array([0])).tolist() == [error]
    assert policy.update(0, buffer)["loss"] == error**2

    options = dict(num_quantiles=2, advantage_learning=0.25, td_priorities=True)
    policy = table_policy([[[-1.0, 3.0], [4.0, 6.0]]], QRDQNPolicy, **options)
    assert policy.priorities_of(buffer, np.array([0])).tolist() == [error]


def test_advantage_learning_measures_the_gap_to_the_best_legal_action():
    obs = Batch(obs=0, mask=[True, True, False])
    policy = table_policy([[1.0, 3.0, 9.0]], advantage_learning=0.5)
    buffer = buffer_of(row(obs, 0, terminated=True, obs_next=obs))
    assert policy.priorities_of(buffer, np.array([0])).tolist() == [0 - 0.5 * (3 - 1) - 1]


@pytest.mark.parametrize("share", [-0.1, 1.0])
def test_advantage_learning_that_would_diverge_is_refused(share):
    with pytest.raises(ValueError, match="advantage_learning"):
        table_policy([[0.0]], advantage_learning=share)


def test_the_target_is_copied_at_the_start_of_every_fth_update():
    policy = table_policy([[0.0]], lr=0.25, target_update_freq=2)
    copies = []
    for _ in range(5):
        policy.learn(Batch(obs=[0], act=[0], returns=torch.tensor([[16.0]])))
        copies.append(policy.model_old.rows.item())
    assert copies == [0, 0, 12, 12, 15]  # the online value goes 0, 8, 12, 14, 15
    assert policy.train().model.training and not policy.model_old.training


def test_eval_mode_acts_with_the_average_weights_but_learns_with_the_latest():
    policy = table_policy([[0.0]], lr=0.25, average_updates=4).eval()
    batch = Batch(obs=[0], act=[0], returns=torch.tensor([[16.0]]))
    for _ in range(2):
        policy.learn(Batch(batch))
    assert policy(batch).logits.item() == 0.75 * (8 / 4) + 12 / 4  # the latest went 8, then 12
    assert policy.train()(batch).logits.item() == 12


def masked(obs, mask):
    return {"obs": obs, "mask": mask}


def test_a_mask_governs_greedy_and_random_choices():
    policy = table_policy([[-5.0, 9.0, -1.0]])
    batch = Batch(obs=masked([0] * 200, [[1, 0, 1]] * 200))
    greedy = policy(batch).act
    assert set(greedy) == {2} == set(policy.exploration_noise(greedy, batch))
    policy.set_eps(1.0)
    assert set(policy.exploration_noise(greedy, batch)) == {0, 2}
    with pytest.raises(ValueError, match="allows no action"):
        policy(Batch(obs=masked([0], [[0, 0, 0]])))


def test_targets_use_the_next_states_mask():
    policy = table_policy([[1.0, 9.0]], discount_factor=1)

    def step(mask, **flags):
        return buffer_of(row(masked(0, [0, 1]), obs_next=masked(0, mask), **flags))

    assert targets(policy, step([1, 0])) == [[1]]
    assert targets(policy, step([0, 0], terminated=True)) == [[0]]
    with pytest.raises(ValueError, match="allows no action"):
        targets(policy, step([0, 0], truncated=True))


def test_epsilon_is_the_chance_of_a_uniform_action():
    policy, batch = table_policy([[1.0, 0.0, 0.0, 0.0]]), Batch(obs=np.zeros(20_000))
    policy.set_eps(0.4)
    shares = np.bincount(policy.exploration_noise(policy(batch).act, batch)) / 20_000
    np.testing.assert_allclose(shares, [0.7, 0.1, 0.1, 0.1], atol=0.01)


def test_an_action_space_that_starts_elsewhere_is_honoured_or_refused():
    env = Counter()
    env.action_space = spaces.Discrete(2, start=5)
    envs, net = DummyVectorEnv([lambda: env]), Net(3, 2)
    optim = torch.optim.SGD(net.parameters(), 0)
    with pytest.raises(ValueError, match="action_space="):
        Collector(DQNPolicy(net, optim), envs)
    collector = Collector(
        DQNPolicy(net, optim, action_space=env.action_space), envs, ReplayBuffer(9)
    )
    collector.collect(n_step=4, random=True)
    collector.collect(n_step=4)
    assert (collector.buffer[:].act + 5).tolist() == env.actions


def test_continuous_actions_are_refused_at_construction():
    with pytest.raises(ValueError, match="needs a task with Discrete actions"):
        Collector(table_policy([[0.0]]), DummyVectorEnv([lambda: gym.make("Pendulum-v1")]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discount_factor": 1.5}, "discount"),
        ({"estimation_step": 0}, "at least 1"),
        ({"reward_normalization": True}, "normalization"),
        ({"action_bound_method": "wrap"}, "clip, tanh"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        table_policy([[0.0]], **options)


def test_a_model_with_the_wrong_number_of_quantiles_is_refused():
    with pytest.raises(ValueError, match=r"\[batch, actions, 200\]"):
        table_policy([[[0.0, 1.0]]], QRDQNPolicy)(Batch(obs=[0]))


@pytest.mark.parametrize("kind", [DQNPolicy, QRDQNPolicy])
def test_a_nan_reward_stops_training_before_the_weights_are_spoiled(kind):
    policy, collector, _ = cartpole_parts(kind=kind)
    collector.buffer.rew[1] = np.nan
    with pytest.raises(NonFiniteError, match=r"loss \(nan\).*non-finite values in: rew"):
        policy.update(0, collector.buffer)
    assert same_weights(policy.model, policy.model_old) and not policy.updating


def test_a_finite_loss_with_an_infinite_gradient_is_caught():
    class Root(Table):
        def forward(self, obs, state=None, info=None):
            return super().forward(obs)[0].sqrt(), state

    model = Root([[0.0]])
    policy = DQNPolicy(model, torch.optim.SGD(model.parameters(), 0.1))
    with pytest.raises(NonFiniteError, match="gradient"):
        policy.learn(Batch(obs=[0], act=[0], returns=torch.ones(1, 1)))
    assert model.rows.item() == 0


@pytest.mark.parametrize("kind", [DQNPolicy, QRDQNPolicy])
def test_a_batch_of_one_is_fine(kind):
    policy, collector, _ = cartpole_parts(kind=kind)
    assert np.isfinite(policy.update(1, collector.buffer)["loss"])


def test_update_calls_its_parts_in_order():
    calls = []

    class Scheduler:
        def step(self):
            calls.append("scheduler")

    class Weighted(ReplayBuffer):
        def update_weight(self, indices, weight):
            calls.append(weight.tolist())

    class Traced(Fixed):
        def process_fn(self, batch, buffer, indices):
            calls.append("process")
            return batch

        def learn(self, batch, repeat):
            batch.weight = [repeat]
            return {"updating": self.updating}

    policy, buffer = Traced(lr_scheduler=Scheduler()), Weighted(1)
    buffer.add(row(0))
    assert policy.update(1, buffer, repeat=4) == {"updating": True}
    assert calls == ["process", [4], "scheduler"] and policy.update(1, None) == {}


def test_action_mapping_by_hand():
    box = spaces.Box(2, 6, (3,))
    policy = Fixed(action_space=box, action_scaling=True, action_bound_method="clip")
    assert policy.map_action(np.array([[-3, 0, 0.5]])).tolist() == [[2, 4, 5]]
    assert policy.map_action_inverse([[2, 4, 5]]).tolist() == [[-1, 0, 0.5]]
    assert policy.action_type == "continuous"


def test_soft_update_and_value_mask():
    target, source = Table([[0.0]]), Table([[8.0]])
    Fixed().soft_update(target, source, 0.25)
    assert target.rows.item() == 2
    buffer = buffer_of(row(0, terminated=True), row(0, truncated=True))
    assert BasePolicy.value_mask(buffer, np.arange(2)).tolist() == [False, True]


def test_state_carries_everything_that_training_depends_on(tmp_path):
    class Decaying(DQNPolicy):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.lr_scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optim, 0.9)
            self.scale = np.float64(1)

        def learn(self, batch):
            self.scale *= 0.9
            batch.returns *= self.scale
            return super().learn(batch)

    def go_on(policy, buffer):
        for _ in range(10):
            policy.update(8, buffer)
        batch = buffer[:]
        return policy.exploration_noise(policy(batch).act, batch).tolist()

    policy, collector, _ = cartpole_parts(kind=Decaying)
    go_on(policy, collector.buffer)
    saved = [policy.state_dict(), policy.get_state(), collector.buffer.get_state()]
    weights, state, rows = through_a_file(saved, tmp_path)
    twin, buffer = cartpole_parts(seed=1, kind=Decaying)[0], VectorReplayBuffer(1, 1)
    twin.load_state_dict(weights)
    twin.set_state(state)
    buffer.set_state(rows)
    assert go_on(twin, buffer) == go_on(policy, collector.buffer)
    assert same_weights(twin, policy)


@pytest.mark.parametrize("kind", [DQNPolicy, QRDQNPolicy])
@pytest.mark.parametrize("freq", [0, 3])
def test_the_short_way_through_an_update_equals_the_long_one(kind, freq):
    class Long(kind):
        def forward(self, *args, **kwargs):
            return super().forward(*args, **kwargs)

    def trained(kind):
        policy, collector, _ = cartpole_parts(kind=kind, target_update_freq=freq)
        for _ in range(8):
            policy.update(8, collector.buffer)
        return policy

    torch.testing.assert_close(trained(kind).state_dict(), trained(Long).state_dict())


@pytest.mark.parametrize("watcher", ["own network", "network hook", "policy hook"])
def test_whoever_could_look_at_info_is_given_it_in_updates(watcher):
    policy, collector, _ = cartpole_parts(target_update_freq=0)
    seen, forward = [], policy.model.forward
    if watcher == "own network":
        policy.model.forward = lambda obs, state, info: seen.append(info) or forward(obs)
    if watcher == "network hook":
        hook = lambda _, args, kwargs: seen.append(kwargs["info"])  # noqa: E731
        policy.model.register_forward_pre_hook(hook, with_kwargs=True)
    if watcher == "policy hook":
        policy.register_forward_pre_hook(lambda _, args: seen.append(args[0].info))
    policy.update(8, collector.buffer)
    assert [len(info.env_id) for info in seen] == [8, 8]
