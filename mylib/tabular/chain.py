"""A chain in which only persistence pays, and any MDP as an env."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.tabular.mdp import MDP


def chain_mdp(length: int = 10, slip: float = 0.1, small_reward: float = 0.01) -> MDP:
    """Action 1 moves right, and pays 1 at the far end. Action 0 moves left, and pays at the start.

    Args:
        length: the number of states.
        small_reward: what moving left pays at the start.
        slip: the chance that a move to the right stays where it is.
    """
    if not (2 <= length <= 2000 and 0 <= slip <= 1):
        raise UsageError(
            f"a chain has 2 to 2,000 states and a slip from 0 to 1, not {length}, {slip}"
        )
    states, moves, rewards = np.arange(length), np.zeros((length, 2, length)), np.zeros((length, 2))
    moves[states, 0, np.maximum(states - 1, 0)] = 1
    moves[states, 1, states] = slip
    moves[states, 1, np.minimum(states + 1, length - 1)] += 1 - slip
    rewards[0, 0], rewards[-1, 1] = small_reward, 1
    return MDP(moves, rewards, start=states == 0)


class MDPEnv(gym.Env[Any, Any]):
    """Plays `mdp`. Its observations are the states' numbers."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp
        self.observation_space = spaces.Discrete(mdp.num_states)
        self.action_space = spaces.Discrete(mdp.num_actions)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = int(self.np_random.choice(self.mdp.num_states, p=self.mdp.start))
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self._state, reward, terminated = self.mdp.step(self._state, int(action), self.np_random)
        return self._state, reward, terminated, False, {}


def chain_env(**options: Any) -> MDPEnv:
    return MDPEnv(chain_mdp(**options))
