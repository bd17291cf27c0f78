import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import Counter, Fixed, Reusing, Scripted, counters

from mylib.core import NonFiniteError
from mylib.data import Batch, Collector, ReplayBuffer, VectorReplayBuffer
from mylib.env import DummyVectorEnv, VectorEnvWrapper


def collector_of(env, policy=None, **options):
    return Collector(policy or Fixed(), DummyVectorEnv([lambda: env]), ReplayBuffer(50), **options)


def test_steps_report_finished_episodes_and_open_ones_carry_on():
    collector = Collector(Fixed(), counters([2], [3]), VectorReplayBuffer(20, 2))
    first, second = collector.collect(n_step=2), collector.collect(n_step=6)
    assert (first["n/ep"], first["rew"], first["len_std"]) == (0, 0, 0)
    assert second["rews"].tolist() == second["game_rews"].tolist() == [3, 6, 3]
    assert second["lens"].tolist() == [2, 3, 2] and second["idxs"].tolist() == [0, 10, 2]
    assert (second["n/st"], second["rew"], second["rew_std"]) == (6, 4, pytest.approx(2**0.5))
    assert (collector.collect_step, collector.collect_episode) == (8, 3)


def test_steps_are_rounded_up_with_a_warning():
    with pytest.warns(UserWarning, match="rounded up"):
        assert Collector(Fixed(), counters([2], [3])).collect(n_step=3)["n/st"] == 4


def test_episodes_are_shared_out_before_their_lengths_are_known():
    envs = counters([1], [50], [2])
    result = Collector(Fixed(), envs).collect(n_episode=5)
    assert sorted(result["lens"]) == [1, 1, 2, 50, 50] and result["n/st"] == 104
    assert envs.get_env_attr("resets") == [3, 3, 2]  # one at the start and one after each episode


def test_no_more_envs_play_than_episodes_are_wanted():
    envs = counters([2], [2], [2])
    Collector(Fixed(), envs).collect(n_episode=1)
    assert [len(actions) for actions in envs.get_env_attr("actions")] == [2, 0, 0]


@pytest.mark.parametrize(
    ("counts", "error"),
    [
        ({}, TypeError),
        ({"n_step": 1, "n_episode": 1}, AssertionError),
        ({"n_step": 0}, AssertionError),
    ],
)
def test_exactly_one_positive_count_is_needed(counts, error):
    with pytest.raises(error):
        collector_of(Counter()).collect(**counts)


def test_an_episode_that_never_ends_is_cut_off():
    collector = collector_of(Counter([10**9]), max_episode_steps=4)
    with pytest.warns(UserWarning, match="cut off at 4 steps"):
        assert collector.collect(n_episode=2)["lens"].tolist() == [4, 4]
    assert np.flatnonzero(collector.buffer.truncated).tolist() == [3, 7]
    assert collector.buffer.obs[4].tolist() == [0, 1, 0]


def test_emptying_the_buffer_does_not_shorten_the_episode_being_measured():
    collector = collector_of(Counter([3]))
    collector.collect(n_step=2)
    collector.reset_buffer()
    assert collector.collect(n_step=1)["rews"].tolist() == [6]


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.filterwarnings("ignore:A single env")
def test_an_env_moved_by_someone_else_starts_a_new_episode(single):
    env = Counter([9]) if single else counters([9])
    ours, theirs = Collector(Fixed(), env, ReplayBuffer(9)), Collector(Fixed(), env)
    ours.collect(n_step=2)
    theirs.collect(n_step=2)
    ours.collect(n_step=1)
    rows = ours.buffer[:]
    assert rows.truncated.tolist() == [False, True, False]
    assert (rows.obs_next - rows.obs).tolist() == [[0, 0, 1]] * 3


class Clock(Fixed):
    """Its state counts the steps of each episode."""

    def forward(self, batch, state=None, **kwargs):
        count = torch.zeros(len(batch.obs)) if state is None else state.count
        assert count.tolist() == batch.obs[:, 2].tolist()
        return Batch(super().forward(batch), state={"count": count + 1}, policy={"tag": count * 2})


def test_a_reset_clears_that_envs_state_and_its_info_reaches_the_policy():
    policy = Clock()
    collector = Collector(policy, counters([2], [3]), VectorReplayBuffer(40, 2))
    collector.collect(n_step=8)
    assert [seen.info.fresh.tolist() for seen in policy.seen] == [[1, 1], [0, 0], [1, 0], [0, 1]]
    assert policy.seen[2].info.t.tolist() == [0, 2]
    stored = collector.buffer[:4]
    assert stored.policy.hidden_state.count.tolist() == stored.info.t.tolist() == [1, 2, 1, 2]
    assert stored.policy.tag.tolist() == [0, 2, 0, 2]
    assert collector.collect(n_episode=3)["n/ep"] == 3


def test_reset_keywords_reach_every_reset():
    env = Counter([2])
    collector_of(env).collect(n_episode=1, gym_reset_kwargs={"options": {"level": 2}})
    assert env.options == {"level": 2}


def test_preprocess_fn_replaces_fields():
    def preprocess(env_id, obs=None, obs_next=None, rew=None, **others):
        if obs is not None:
            return {"obs": obs[:, 2:] + 100}
        assert others.keys() == {"done", "info", "policy", "act"}
        return Batch(obs_next=obs_next[:, 2:] + 100, rew=-rew)

    collector = collector_of(Counter([2]), preprocess_fn=preprocess)
    assert collector.collect(n_step=3)["rews"].tolist() == [-3]
    rows = collector.buffer[:]
    assert rows.obs.ravel().tolist() == [100, 101, 100]
    assert rows.obs_next.ravel().tolist() == [101, 102, 101]


def test_an_ending_made_by_preprocess_fn_resets_the_env():
    collector = collector_of(
        Counter([9]), preprocess_fn=lambda rew=None, **_: {} if rew is None else {"done": rew >= 2}
    )
    assert collector.collect(n_step=5)["lens"].tolist() == [2, 2]
    assert collector.buffer[:].obs[:, 2].tolist() == [0, 1, 0, 1, 0]


def test_nothing_that_the_env_or_the_policy_overwrites_reaches_a_row():
    def vandal(batch):
        batch.obs[:] = -1
        return np.zeros(1, int)

    collector = collector_of(Reusing([2]), Fixed(vandal))
    collector.collect(n_step=3)
    assert collector.buffer[:].obs[:, 2].tolist() == [0, 1, 0]
    assert collector.buffer[:].obs_next[:, 2].tolist() == [1, 2, 1]


def test_wild_info_does_not_stop_collection():
    values = [1, 0.5, "text", np.ones(2), {"a": 1}, {3: 4}, None, [1, [2]], (), np.ones((2, 2))]

    taken_names = {"items": 1, "game_over": False}

    def edit(env, *result):
        return *result[:4], {"x": values[(env.t + 3 * env.name) % 10], env.t: 2, **taken_names}

    envs = DummyVectorEnv([lambda k=k: Scripted(edit, lengths=[20], name=k) for k in range(3)])
    collector = Collector(Fixed(), envs, VectorReplayBuffer(90, 3))
    assert collector.collect(n_step=75)["n/st"] == 75
    assert collector.buffer.info.x[:2].tolist() == [0.5, "text"]


def test_observations_of_varying_length_are_kept_whole():
    class Growing(Counter):
        observation_space = spaces.Sequence(spaces.Discrete(9))

        def observe(self):
            return tuple(range(self.t + 1))

    collector = collector_of(Growing([3]))
    collector.collect(n_step=3)
    assert list(map(list, collector.buffer[:].obs_next)) == [[0, 1], [0, 1, 2], [0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda env, obs, rew, *rest: (obs, np.nan if env.t == 2 else rew, *rest), "reward"),
        (lambda env, obs, *rest: (obs + (np.inf if env.t == 2 else 0), *rest), "observation"),
    ],
)
def test_non_finite_data_is_traced_to_its_env_and_not_stored(edit, name):
    envs = DummyVectorEnv([Counter, lambda: Scripted(edit)])
    collector = Collector(Fixed(), envs, VectorReplayBuffer(20, 2))
    with pytest.raises(NonFiniteError, match=f"env 1 gave a non-finite {name}"):
        collector.collect(n_step=6)
    assert len(collector.buffer) == 2
    collector.collect(n_step=2)  # the lost step must not be bridged
    assert collector.buffer[:].truncated.tolist() == [True, False, True, False]


def acting_in(space):
    env = Counter([99])
    env.action_space = space
    return env


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[5, 0]),
        spaces.MultiBinary(2),
        spaces.Box(2, 6, (2,)),
        spaces.Dict(move=spaces.Discrete(2), force=spaces.Box(0, 1, (1,))),
        spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
    ],
    ids=str,
)
def test_random_actions_are_stored_as_the_policy_would_have_chosen_them(space):
    env = acting_in(space)
    policy = Fixed(action_space=space, action_scaling=True, action_bound_method="tanh")
    collector = collector_of(env, policy)
    collector.collect(n_step=10, random=True)
    stored = iter(collector.buffer[:].act[k : k + 1] for k in range(10))
    policy.choose = lambda batch: next(stored)
    collector.collect(n_step=10)
    assert all(space.contains(action) for action in env.actions)
    flat = np.array([spaces.flatten(space, action) for action in env.actions])
    np.testing.assert_allclose(flat[:10], flat[10:], atol=1e-5)
    assert len(np.unique(flat, axis=0)) > 1


def test_a_continuous_action_is_clipped_for_the_env_but_stored_as_chosen():
    env = acting_in(spaces.Box(-1, 1, (1,)))
    collector = collector_of(env, Fixed(lambda batch: np.array([[5.0]])))
    collector.collect(n_step=1)
    assert env.action_space.contains(env.actions[0]) and collector.buffer.act[0] == 5


@pytest.mark.parametrize("action", [[2], [-1], [0.5], [np.nan], [[0, 1]], [0, 1]])
def test_a_discrete_action_outside_the_space_never_reaches_the_env(action):
    env = Counter()
    with pytest.raises(ValueError, match="the policy"):
        collector_of(env, Fixed(lambda batch: np.array(action))).collect(n_step=1)
    assert not env.actions


def test_random_actions_obey_the_mask():
    class Masked(Counter):
        def observe(self):
            return {"obs": self.t, "mask": np.array([self.t % 2, 1 - self.t % 2]) * (self.t < 8)}

    env = Masked([99])
    with pytest.raises(ValueError, match="allows no action"):
        collector_of(env).collect(n_step=9, random=True)
    assert env.actions == [1, 0] * 4


def test_an_overridden_step_is_used():
    class Doubling(VectorEnvWrapper):
        def step(self, action, id=None):
            obs, rew, *rest = super().step(action, id)
            return obs, 2 * rew, *rest

    assert Collector(Fixed(), Doubling(counters([2]))).collect(n_episode=1)["rew"] == 6


def test_construction():
    with pytest.warns(UserWarning, match="single env"):
        assert Collector(Fixed(), gym.make("CartPole-v1")).env_num == 1
    with pytest.raises(ValueError, match="3 envs need a sub-buffer each"):
        Collector(Fixed(), counters([1], [1], [1]), VectorReplayBuffer(9, 2))
    with pytest.raises(ValueError, match="wait_num"):
        Collector(Fixed(), DummyVectorEnv([Counter] * 2, wait_num=1))


def test_restoring_counters_closes_open_episodes():
    collector = collector_of(Counter([9]))
    collector.collect(n_step=2)
    resumed = Collector(Fixed(), counters([9]), collector.buffer)
    resumed.set_state(collector.get_state())
    assert resumed.collect_step == 2 and resumed.buffer[:].truncated.tolist() == [False, True]


def test_dropout_is_off_while_acting_and_on_again_afterwards():
    policy = Fixed(lambda batch: policy.dropout(torch.ones(len(batch.obs))).long().numpy())
    policy.dropout = torch.nn.Dropout(1.0)
    Collector(policy.train(), counters([9]), buffer := ReplayBuffer(3)).collect(n_step=3)
    assert buffer.act.tolist() == [1, 1, 1] and policy.dropout.training


def test_turns_on_one_buffer_do_not_continue_each_others_episodes():
    buffer = ReplayBuffer(20)
    first, second = (Collector(Fixed(), counters((50,)), buffer) for _ in range(2))
    for collector in (first, first, second, first):
        collector.collect(n_step=2)
    first.buffer = ReplayBuffer(20)
    first.collect(n_step=2)
    first.buffer = buffer
    first.collect(n_step=2)
    assert buffer[:].obs[:, 2].tolist() == [0, 1, 2, 3, 0, 1, 4, 5, 8, 9]
    assert np.flatnonzero(buffer[:].truncated).tolist() == [3, 5, 7]


def test_open_episodes_continue_in_a_copy_of_the_buffer_but_not_in_a_lookalike():
    collector = Collector(Fixed(), counters((50,)), ReplayBuffer(20))
    collector.collect(n_step=2)
    collector.buffer = copy.deepcopy(collector.buffer)
    collector.collect(n_step=2)
    collector.buffer = copy.deepcopy(collector.buffer)
    collector.buffer.obs[3] += 1
    collector.collect(n_step=2)
    assert np.flatnonzero(collector.buffer[:].truncated).tolist() == [3]
