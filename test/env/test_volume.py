import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from mylib.core import UsageError
from mylib.env import make_env

TASK = "mylib/Volume-v0"


def corner(obs, shade):
    voxels = np.argwhere(obs[0] == shade)
    assert len(voxels) == 64 and (np.ptp(voxels, axis=0) == 3).all()
    return voxels.min(0)


def test_it_is_a_gymnasium_env():
    check_env(make_env(TASK, render_mode="rgb_array").unwrapped)


def test_walking_to_the_goal_pays_once_on_arrival():
    env, starts = make_env(TASK), set()
    for seed in range(20):
        obs, _ = env.reset(seed=seed)
        starts.add((*corner(obs, 255), *corner(obs, 128)))
        steps, outcomes = np.abs(corner(obs, 128) - corner(obs, 255)).sum() // 4, []
        for _ in range(steps):
            axis = np.flatnonzero(way := corner(obs, 128) - corner(obs, 255))[0]
            obs, *outcome, _ = env.step(2 * axis + (way[axis] < 0))
            outcomes.append(outcome)
        assert outcomes == [[0, False, False]] * (steps - 1) + [[1, True, False]]
    assert len(starts) == 20 and obs.shape == (1, 36, 36, 36)


def test_a_wall_stops_the_block_and_time_runs_out_at_30():
    (env := make_env(TASK)).reset(seed=0)
    steps = [env.step(0) for _ in range(30)]
    assert corner(steps[-1][0], 255)[0] == 32
    assert [truncated for *_, truncated, _ in steps] == [False] * 29 + [True]


@pytest.mark.parametrize("options", [{"size": 35}, {"size": 4}, {"block": 0}, {"size": "36"}])
def test_a_size_that_is_not_whole_blocks_is_refused(options):
    with pytest.raises(UsageError, match="whole blocks"):
        make_env(TASK, **options)
