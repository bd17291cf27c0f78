import logs
import numpy as np
import pytest
from gymnasium import spaces

from mylib import tabular
from mylib.core import UsageError
from mylib.data import ReplayBuffer
from mylib.evaluation import (
    Estimate,
    Log,
    evaluate,
    fitted_q_evaluation,
    importance_sampling,
    weighted_doubly_robust,
    weighted_importance_sampling,
)
from mylib.evaluation.fitted_q import ends_by_time_limit
from mylib.evaluation.importance import overlap_of


def log_of(*episodes, terminated=True):
    """Each step is a state, an action and a reward."""
    obs, act, rew = np.concatenate(episodes).T
    lengths, ends = np.array(list(map(len, episodes))), np.full(len(episodes), terminated)
    return Log(
        obs.astype(int), act.astype(int), rew * 1.0, lengths, ends, None, *[spaces.Discrete(3)] * 2
    )


# Products of ratios: 2 and then 1 in the first episode, and 1/2 in the second, which then ends.
TWO, RATIOS = log_of([(0, 0, 1), (1, 0, 4)], [(0, 1, 6)]), np.array([2, 0.5, 0.5])


def test_importance_sampling_by_hand():
    found = importance_sampling(TWO, RATIOS, gamma=0.5)
    assert found.value == pytest.approx(((2 * 1 + 0.5 * 1 * 4) + 0.5 * 6) / 2)
    assert found.standard_error == pytest.approx(0.5)  # of the mean of 4 and 3


def test_weighted_importance_sampling_by_hand():
    first, second = (2 * 1 + 0.5 * 6) / 2.5, 1 * 4 / 1.5
    assert weighted_importance_sampling(TWO, RATIOS, 0.5).value == pytest.approx(first + second / 2)
    assert overlap_of(TWO, RATIOS, 0.5) == pytest.approx((1 / (0.8**2 + 0.2**2), 0.75))


def test_weighted_doubly_robust_by_hand():
    q, v = np.array([2.0, 3, 5]), np.array([4.0, 2, 4])
    first = 0.8 * (1 + 0.5 * 2 - 2) + 0.2 * (6 - 5)
    found = weighted_doubly_robust(TWO, RATIOS, 0.5, q, v)
    assert found.value == pytest.approx(4 + first + 0.5 * (2 / 3) * (4 - 3))


def test_fitted_q_by_hand():
    """Action 0 earns 2 in state 0, and in half of the cases leads to state 1, to earn 4."""
    log = log_of([(0, 0, 1), (1, 0, 3)], [(0, 0, 3)], [(0, 1, 0), (1, 0, 5)])
    found = fitted_q_evaluation(lambda obs: 0 * obs, log, gamma=0.5)
    assert found.value == pytest.approx(2 + 0.5 * 0.5 * 4)


def test_fitted_q_stops_at_the_logs_horizon_however_that_is_marked():
    for terminated in (True, False):
        log = log_of(*[[(0, 0, 1)] * 3] * 2, terminated=terminated)
        assert fitted_q_evaluation(lambda obs: obs, log, 0.5).value == pytest.approx(1.75)


def test_an_action_that_was_never_taken_may_be_the_best_or_the_worst():
    found = fitted_q_evaluation(lambda obs: obs + 2, log_of([(0, 0, 1)], [(0, 1, 5)]), 0.5)
    assert (found.value, found.below, found.above) == (3, 2, 2)


def test_the_influence_of_an_episode_is_what_leaving_it_out_would_change():
    rng, mdp = np.random.default_rng(0), tabular.random_mdp(3, 2, seed=0)
    log = Log.of(logs.log_of(mdp, np.full((3, 2), 0.5), 300, 4, rng, False))
    rest = Log(log.obs[4:], log.act[4:], log.rew[4:], log.lengths[1:], log.terminated[1:])
    whole, part = (fitted_q_evaluation(lambda obs: obs % 2, one, 0.9) for one in (log, rest))
    assert whole.value - part.value == pytest.approx(whole.influence[0], rel=0.05)


def test_an_interval_by_hand():
    found = Estimate.of_mean(np.array([1.0, 2, 3])).widened(below=1, above=0)
    assert found.interval(0.9) == pytest.approx(
        (2 - 2.92 / 3**0.5 - 1, 2 + 2.92 / 3**0.5), abs=1e-3
    )
    assert found.minus(Estimate.of_mean(np.array([0.0, 1, 2]))).interval() == (0, 1)


@pytest.mark.parametrize("seed", range(4))
def test_the_interval_covers_the_exact_value(seed):
    buffer, policy, gamma, value, *_ = logs.random_problem(seed)
    low, high = evaluate(lambda obs: policy[obs], buffer, gamma, confidence=0.99).value_interval
    assert low <= value <= high


def bandit(rows, act, **more):
    """Action 1 pays where x is above 0, and action 0 where it is below."""
    x = (rng := np.random.default_rng(0)).normal(size=rows)
    table = dict(
        x=x, a=(taken := act(x, rng)), r=np.sign(x) * (2 * taken - 1) + rng.normal(size=rows)
    )
    return ReplayBuffer.from_table(
        table | more, obs="x", act="a", reward="r", **dict.fromkeys(more, "propensity")
    )


def test_a_policy_is_told_from_the_log_in_both_directions():
    buffer = bandit(
        2000, lambda x, rng: rng.integers(2, size=len(x)), propensity=np.full(2000, 0.5)
    )
    good, bad = (evaluate(lambda obs, k=k: k * obs[:, 0] > 0, buffer) for k in (1, -1))
    assert (good.verdict, bad.verdict, good.behaviour) == ("better", "worse", "logged")
    assert good.estimator == "weighted_doubly_robust" and good.value == pytest.approx(1, abs=0.1)
    assert evaluate(lambda obs: np.full((len(obs), 2), 0.5), buffer).verdict == "unknown"


def test_a_log_that_never_tried_the_policys_actions_cannot_tell():
    found = evaluate(lambda obs: obs[:, 0] > 0, bandit(1000, lambda x, _: 1 * (x < 0)))
    assert (found.verdict, found.behaviour) == ("unknown", "fitted")
    assert found.unsupported > 0.8 and "rarely or never" in found.reason


def test_few_episodes_cannot_tell():
    buffer = bandit(8, lambda x, _: np.arange(8) % 2)
    assert "only 8 episodes" in evaluate(lambda obs: obs[:, 0] > 0, buffer).reason
    with pytest.raises(UsageError, match="sum to 1"):
        evaluate(lambda obs: np.ones((len(obs), 2)), buffer)


def walks(last_reward=0, shows_step=False):
    """A point is pushed by a noisy rule that leaves it be, and is paid its position."""
    rng = np.random.default_rng(0)
    push, step = rng.uniform(-1, 1, (60, 12)), np.tile(np.arange(12), 60)
    x = (rng.normal(size=(60, 1)) + push.cumsum(1) - push).ravel() / 4
    table = dict(
        e=np.arange(60).repeat(12), x=x, t=step, a=push.ravel(), r=x + last_reward * (step == 11)
    )
    obs = "x,t" if shows_step else "x"
    return ReplayBuffer.from_table(table, obs=obs, act="a", reward="r", episode="e")


@pytest.mark.parametrize("last_reward", [0, 5])
def test_continuous_states_and_actions_are_simulated(last_reward):
    found = evaluate(lambda obs: np.full(len(obs), 0.3), buffer := walks(last_reward), gamma=1)
    exact = 12 * buffer.obs[::12].mean() + 0.3 / 4 * 66 + last_reward
    assert found.estimator == "simulation" and (found.verdict == "better" or last_reward)
    assert found.value == pytest.approx(exact, abs=0.4)


def test_a_time_limit_is_told_from_an_end_that_the_rows_show():
    found = [ends_by_time_limit(Log.of(one)) for one in (walks(), walks(5), walks(shows_step=True))]
    assert found == [True, False, False]
