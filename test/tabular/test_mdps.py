import gymnasium as gym
import numpy as np
import pytest
from minigrid.envs import EmptyEnv
from scipy import sparse

from mylib.core import MemoryLimitError, UsageError
from mylib.env import make_env, parse_map
from mylib.tabular import (
    MDP,
    NumberedMiniGrid,
    epsilon_greedy,
    evaluate_policy,
    mdp_of,
    policy_iteration,
    random_mdp,
    sparse_random_mdp,
    value_iteration,
)


def four_rooms(**options):
    return mdp_of(make_env("mylib/FourRooms-v0", **options))


def test_four_rooms_by_hand():
    mdp = four_rooms()
    cells = [(1, 1), (11, 1), (11, 11), (6, 3), (2, 6), (9, 7), (6, 10)]
    assert [mdp.layout.state_at(*cell) for cell in cells] == [0, 9, 103, 25, 51, 62, 88]
    assert mdp.layout.positions[25].tolist() == [6, 3]
    assert np.einsum("sas->", mdp.transition_probs) == 80
    slippery = four_rooms(stochasticity=0.1).transition_probs
    assert slippery[0, 0, [1, 0, 10]] == pytest.approx([0.9, 0.075, 0.025])


@pytest.mark.parametrize("episodic", [True, False])
def test_sampled_steps_agree_with_the_tables(episodic):
    layout = parse_map("*****\n* gg*\n* %**\n*****")
    options = dict(stochasticity=0.4, episodic=episodic, custom_rewards=[(3, 1, -2)])
    env, rng = make_env("mylib/GridWorld-v0", layout=layout, **options), np.random.default_rng(0)
    state = env.reset(seed=0)[0]["state"]
    mdp = mdp_of(env)
    assert env.unwrapped.gen_obs()["state"] == state
    (counts, drawn), rewards = np.zeros((2, 5, 4, 5)), np.zeros((5, 4))
    for action in rng.integers(4, size=12_000):
        obs, reward, terminated, truncated, _ = env.step(action)
        counts[state, action, obs["state"]] += 1
        rewards[state, action] += reward
        drawn[state, action, mdp.step(state, action, rng)[0]] += 1
        assert terminated == mdp.terminal[obs["state"]]
        state = (env.reset()[0] if terminated or truncated else obs)["state"]
    tries, live = counts.sum(2), ~mdp.terminal
    assert tries[live].min() > 200 and mdp.terminal.sum() == (3 if episodic else 1)
    for found in (counts, drawn):
        expected = (mdp.transition_probs * tries[..., None])[live]
        assert (np.abs(found[live] - expected) <= 4 * np.sqrt(expected)).all()
    np.testing.assert_allclose(rewards[live] / tries[live], mdp.rewards[live], atol=0.12)


@pytest.mark.parametrize(
    ("options", "first", "most", "total", "sweeps"),
    [
        ({}, 0.135085, 1, 41.567396, 21),
        ({"stochasticity": 0.1}, 0.103046, 0.983496, 36.843405, 29),
        ({"episodic": False}, 0.710975, 5.263158, 223.512613, 67),
        (None, -8.784233, 0, -655.893433, 21),
    ],
)
def test_the_best_values_of_four_rooms(options, first, most, total, sweeps):
    mdp = four_rooms(goal_pos=(11, 11), **(options or {}))
    if options is None:
        mdp = MDP(mdp.transitions, np.outer(~mdp.terminal, [-1] * 4), mdp.terminal)
    assert value_iteration(mdp).iterations == sweeps
    for values, q, policy, _ in (value_iteration(mdp, tol=1e-10), policy_iteration(mdp, 0.9)):
        assert (values[0], values.max(), values.sum()) == pytest.approx(
            (first, most, total), abs=1e-6
        )
        np.testing.assert_allclose(
            [q.max(1), evaluate_policy(mdp, policy, 0.9)], [values] * 2, atol=1e-8
        )


def test_other_known_values():
    assert evaluate_policy(four_rooms(goal_pos=(11, 11)))[0] == pytest.approx(0.022992, abs=1e-6)
    dayan = mdp_of(make_env("mylib/Dayan-v0"))
    assert dayan.start @ value_iteration(dayan, tol=0).values == pytest.approx(0.9**15)
    assert not value_iteration(four_rooms()).policy.any()  # ties go to the lowest action
    np.testing.assert_allclose(
        epsilon_greedy(np.array([[1, 3, 3, 0]]), 0.2), [[0.05, 0.85, 0.05, 0.05]]
    )


def test_an_mdp_too_large_to_factor_is_evaluated_to_its_fixed_point():
    mdp = sparse_random_mdp(5001, 2, deterministic=True, seed=0)
    values = evaluate_policy(mdp, gamma=0.9)
    np.testing.assert_allclose(values, mdp.action_values(values, 0.9).mean(1), 1e-12)


def test_evaluation_against_the_dense_formula():
    mdp, policy = random_mdp(7, 3, 0), np.random.default_rng(0).dirichlet([1] * 3, 7)
    chain = np.einsum("sa,san->sn", policy, mdp.transition_probs)
    expected = np.linalg.solve(np.eye(7) - 0.9 * chain, (policy * mdp.rewards).sum(1))
    np.testing.assert_allclose(evaluate_policy(mdp, policy, 0.9), expected, 1e-12)
    np.testing.assert_allclose(
        policy_iteration(mdp, 0.9).values, value_iteration(mdp, 0.9, 0).values
    )


def test_random_mdps():
    def successors(mdp):
        return set((mdp.transition_probs > 0).sum(2).flat)

    assert successors(random_mdp(5, 40, 0)) == {1, 2, 3, 4}
    assert random_mdp(1, 2).transition_probs.tolist() == [[[1], [1]]]
    assert (random_mdp(seed=3).transition_probs == random_mdp(seed=3).transition_probs).all()
    assert set(sparse_random_mdp(8).transitions.data) == {0.5}
    uneven = sparse_random_mdp(10, equal_weights=False, seed=0)
    assert successors(uneven) == {3} and len(set(uneven.transitions.data)) == 60
    assert successors(sparse_random_mdp(deterministic=True)) == {1}


def test_a_large_mdp_stays_sparse():
    mdp = MDP(sparse.eye_array(250_000), np.ones((250_000, 1)))
    assert evaluate_policy(mdp, gamma=0.5) == pytest.approx(np.full(250_000, 2), abs=1e-9)
    with pytest.raises(MemoryLimitError, match="sparse"):
        mdp.transition_probs  # noqa: B018


@pytest.mark.parametrize(
    ("name", "states", "steps", "native"),
    [
        ("Empty-5x5", 32, 5, 0.955),
        ("Empty-8x8", 140, 11, 0.961328),
        ("LavaGapS5", 16, 6, 0.946),
        ("DoorKey-5x5", 260, 11, 0.9604),
    ],
)
def test_stock_layouts_and_their_best_play(name, states, steps, native):
    mdp = mdp_of(NumberedMiniGrid(task := f"MiniGrid-{name}-v0"))
    best = value_iteration(mdp, tol=0)
    assert (~mdp.terminal).sum() == states and best.values[0] == pytest.approx(0.9 ** (steps - 1))
    (env := make_env(task)).reset(seed=0)
    state, rng = 0, np.random.default_rng(0)
    for _ in range(steps):
        _, reward, terminated, _, _ = env.step(best.policy[state])
        state, _, _ = mdp.step(state, best.policy[state], rng)
    assert terminated and mdp.terminal[state] and reward == pytest.approx(native, abs=1e-6)


@pytest.mark.parametrize("name", ["KeyCorridorS3R1", "Unlock", "RedBlueDoors-6x6", "Fetch-5x5-N2"])
def test_tasks_that_hold_on_to_their_objects_follow_their_tables(name):
    env, rng = NumberedMiniGrid(f"MiniGrid-{name}-v0", 1), np.random.default_rng(0)
    best, state, earned = value_iteration(env.mdp).policy, env.reset()[0]["state"], 0
    for _ in range(300):
        action = best[state] if rng.random() < 0.5 else rng.integers(7)
        obs, reward, terminated, truncated, _ = env.step(action)
        assert (obs["state"], reward, terminated) == env.mdp.step(state, action, rng)
        state, earned = (
            (env.reset()[0] if terminated or truncated else obs)["state"],
            earned + reward,
        )
    assert earned > 0


class Boxed(EmptyEnv):
    def _gen_grid(self, width, height):
        from minigrid.core.world_object import Box, Key

        super()._gen_grid(width, height)
        self.grid.set(2, 1, Box("red", Key()))


class Counting(EmptyEnv):
    drops = 0

    def step(self, action):
        self.drops += action == self.actions.drop
        return super().step(action)


gym.register("Boxed-v0", Boxed, kwargs={"size": 4})
gym.register("Counting-v0", Counting, kwargs={"size": 4})


def test_a_box_gives_up_what_it_holds():
    env = NumberedMiniGrid("Boxed-v0")
    env.reset()
    toggle, pickup, drop = 5, 3, 4
    states = [env.step(action)[0]["state"] for action in (pickup, drop, toggle, pickup, drop)]
    assert states[1] == 0 and states[2] == states[4] and len(set(states)) == 4


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: NumberedMiniGrid("MiniGrid-Dynamic-Obstacles-5x5-v0"), "cannot be|random"),
        (lambda: NumberedMiniGrid("BabyAI-GoToRedBall-v0"), "progress"),
        (lambda: NumberedMiniGrid("Counting-v0"), "hidden"),
        (lambda: NumberedMiniGrid("MiniGrid-DoorKey-16x16-v0", max_states=99), "over 99 states"),
        (lambda: NumberedMiniGrid("MiniGrid-Empty-5x5-v0", size=9), "could change the layout"),
        (lambda: mdp_of(make_env("MiniGrid-Empty-5x5-v0")), "NumberedMiniGrid"),
        (lambda: MDP([[[0.9]]], [[0]]), "sum to 1"),
        (lambda: MDP([[[2, -1]], [[0, 1]]], [[0], [0]]), "sum to 1"),
        (lambda: MDP([[1]], [[0]]), r"shape \(1, 1, 1\)"),
        (lambda: MDP([[[1]]], [[np.nan]]), "finite"),
        (lambda: MDP([[[0, 1]], [[0, 1]]], [[0], [0]], [True, False]), "lead to itself"),
        (lambda: MDP([[[0, 1]], [[0, 1]]], [[0], [1]], [False, True]), "lead to itself"),
        (lambda: value_iteration(random_mdp(), 1), "under 1"),
        (lambda: evaluate_policy(random_mdp(2), [0, 2]), "from 0 to 1"),
        (lambda: evaluate_policy(random_mdp(2), np.ones((2, 2))), "sum to 1"),
        (lambda: random_mdp().step(-1, 0, None), "no state -1"),
        (lambda: random_mdp(100_000), "transitions, and the most"),
        (lambda: sparse_random_mdp(10**9, deterministic=True), "250,000 states"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
