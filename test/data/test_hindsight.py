import pickle

import numpy as np
import pytest

from mylib.core import UsageError
from mylib.data import Batch, HERReplayBuffer, HERVectorReplayBuffer, ReplayBuffer
from mylib.data.transitions import Reads


def reached(achieved, desired):
    return (achieved == desired).all(-1)


def paid(achieved, desired):
    return reached(achieved, desired) - 1.0


def at(places):
    goals = np.array(places, float)[:, None]
    return Batch(observation=goals, achieved_goal=goals, desired_goal=np.full_like(goals, -1))


def filled(envs=2, steps=23, **options):
    """Episodes have five steps. A place tells its env, its episode and its step, as digits."""
    buffer = HERVectorReplayBuffer(
        14 * envs, envs, paid, **{"horizon": 5, "future_k": 4, **options}
    )
    for step in range(steps):
        places = 100 * np.arange(envs) + step // 5 * 10 + step % 5
        flags = dict(terminated=[False] * envs, truncated=[step % 5 == 4] * envs)
        buffer.add(
            Batch(obs=at(places), obs_next=at(places + 1), act=places, rew=[-1] * envs, **flags)
        )
    return buffer


@pytest.mark.parametrize("options", [{}, {"ignore_obs_next": True}, {"horizon": 2}])
def test_goals_are_achieved_later_in_the_same_episode_and_no_row_changes(options):
    buffer, changed = filled(**options), []
    before = pickle.dumps(buffer.row_store.columns)
    for _ in range(100):
        batch, indices = buffer.sample(3)
        goal, place = batch.obs.desired_goal.ravel(), batch.act
        changed += (is_new := goal >= 0).tolist()
        assert ((goal > place) & (goal // 10 == place // 10) & (goal % 100 <= 43))[is_new].all()
        assert (batch.obs_next.desired_goal.ravel() == goal).all()
        assert (batch.rew == (goal == place + 1) - 1).all()
        assert (buffer[buffer.next(indices)].obs.desired_goal.ravel() == goal).all()
    assert np.mean(changed) == pytest.approx(0.75, abs=0.08)
    assert pickle.dumps(buffer.row_store.columns) == before
    (copy := ReplayBuffer(28)).update(buffer)
    assert (buffer[:].obs.desired_goal == -1).all() and (copy.rew == -1).all()


@pytest.mark.parametrize("ends", [None, reached])
def test_an_n_step_return_keeps_one_goal(ends):
    buffer = filled(envs=1, steps=5, future_k=1e9, compute_terminated_fn=ends)
    for _ in range(20):
        buffer.rewrite_transitions(np.array([0]))
        view = buffer.view(relabel={"rew": lambda _, rew: 2 * rew})  # as when rewards are scaled
        t = view.transitions(np.array([0]), Reads(n_step=3, gamma=0.5))
        goal = int(t.obs.desired_goal.item())
        steps = min(goal, 3) if ends else 3
        assert t.lookahead.reward.item() == -2 * sum(0.5**k for k in range(steps) if k + 1 != goal)
        assert t.lookahead.discount.item() == (0 if ends and goal <= 3 else 0.125)
        assert (t.obs_next.achieved_goal.item(), t.obs_next.desired_goal.item()) == (steps, goal)


def test_an_episode_that_ended_at_its_real_goal_goes_on_for_another():
    buffer = HERReplayBuffer(4, paid, 4, 1e9, compute_terminated_fn=reached)
    for place in range(2):
        buffer.add(Batch(obs=at([place])[0], obs_next=at([place + 1])[0], act=0, rew=0, done=place))
    endings = set()
    for _ in range(20):
        buffer.rewrite_transitions(np.array([0]))
        last = buffer[1]
        endings.add((last.obs.desired_goal.item(), bool(last.terminated), bool(last.truncated)))
    assert endings == {(1, False, True), (2, True, False)}


def test_observations_without_goals_are_refused():
    (buffer := HERReplayBuffer(4, paid, 4)).add(Batch(obs=0, act=0, rew=0, done=True))
    with pytest.raises(UsageError, match="achieved_goal"):
        buffer.sample(1)
