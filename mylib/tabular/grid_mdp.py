"""The exact MDP of a grid world."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

from mylib.core.errors import UsageError
from mylib.tabular.mdp import MDP, Layout


def mdp_of(env: gym.Env[Any, Any]) -> MDP:
    """That of one of our grid worlds, or of a `NumberedMiniGrid`. The env is left as it is.

    Wrappers are looked through, so what they change is not part of it. Nor is the step limit.
    """
    from mylib.env.grid.world import GridWorldEnv

    if env.has_wrapper_attr("mdp"):
        return env.get_wrapper_attr("mdp")
    if not isinstance(world := env.unwrapped, GridWorldEnv):
        raise UsageError(
            f"{type(world).__name__} is not a grid world made from a map. For a stock MiniGrid "
            "task, use NumberedMiniGrid(task, layout_seed)."
        )
    count, (outcomes, entry_rewards, terminal, starts) = len(world.map.positions), world.rules
    own = np.arange(count)[:, None]
    after = np.where(terminal[:, None], own, world.map.successors)  # [S, moves]
    rewards = (entry_rewards[after] * (after != own)) @ outcomes.T
    rows = np.arange(rewards.size).repeat(outcomes.shape[1])
    entries = (np.tile(outcomes.ravel(), count), (rows, after.repeat(len(outcomes), 0).ravel()))
    start = np.bincount(starts, minlength=count) / len(starts)
    layout = Layout(world.map.cells, world.map.positions)
    return MDP(sparse.coo_array(entries, (rewards.size, count)), rewards, terminal, start, layout)
