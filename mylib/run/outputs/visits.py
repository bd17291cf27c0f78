"""A map of where a policy goes in MiniGrid."""

from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from mylib.core.files import atomic_path
from mylib.data import Collector
from mylib.env import DummyVectorEnv
from mylib.run.outputs.video import twin

_EPISODES = 50
_TILE = 32


def draw_visits(like: Collector, env: gym.Env[Any, Any], seed: int, path: str, title: str) -> None:
    """Play one layout many times, and shade each cell by the share of episodes that reached it."""
    from matplotlib.figure import Figure

    tracker = _Tracker(env)
    with closing(DummyVectorEnv([lambda: tracker])) as envs:
        envs.seed(seed)
        twin(like, envs, like.max_episode_steps).collect(n_episode=_EPISODES)
        grid: Any = tracker.unwrapped
        picture, walls = grid.get_frame(False, _TILE), np.argwhere(grid.grid.encode()[:, :, 0] > 1)
    figure = Figure(figsize=(4.4, 3.8), dpi=100, layout="constrained")
    axes, extent = figure.subplots(), (0, grid.width, grid.height, 0)
    axes.imshow(picture, extent=extent)
    shares = np.ma.masked_equal(tracker.reached.T / _EPISODES, 0)
    shading = axes.imshow(shares, "YlOrRd", vmin=0, vmax=1, alpha=0.8, extent=extent)
    figure.colorbar(shading, label=f"share of {_EPISODES} episodes that reached the cell")
    (left, top), (right, bottom) = walls.min(0), walls.max(0) + 1
    axes.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[])
    axes.set_title(title)
    with atomic_path(path) as partial:
        figure.savefig(partial, format="png", bbox_inches="tight")


class _Tracker(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._grid = env.unwrapped
        self.reached = np.zeros((self._grid.width, self._grid.height), int)
        self._in_episode = np.zeros_like(self.reached, bool)

    def step(self, action: Any) -> Any:
        self._in_episode[tuple(self._grid.agent_pos)] = True
        *_, terminated, truncated, _ = result = self.env.step(action)
        self._in_episode[tuple(self._grid.agent_pos)] = True
        if terminated or truncated:
            self.reached += self._in_episode
            self._in_episode[:] = False
        return result
