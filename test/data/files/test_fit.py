import gymnasium as gym
import numpy as np
import pytest

from mylib.core.errors import UsageError
from mylib.data import Origin, ReplayBuffer
from mylib.data.files.fit import require_fit


def holding(hand):
    obs, zeros = np.array([hand] * 4), np.zeros(4, int)
    return ReplayBuffer.from_data(obs, zeros, zeros, zeros + 1, obs)


@pytest.mark.parametrize("wrong", [[14, 10, 0, 0, 0], [14, 10, 2], 14])
def test_rows_must_fit_a_tuple_of_classes(wrong):
    wanted = Origin(observation_space=gym.make("Blackjack-v1").observation_space)
    require_fit(holding([14, 10, 1]), wanted)
    with pytest.raises(UsageError, match="do not fit"):
        require_fit(holding(wrong), wanted)
