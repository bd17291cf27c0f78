"""Any game, as pictures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym

from mylib.core.errors import UsageError
from mylib.env.grid.minigrid import make_minigrid_env
from mylib.env.pixels import is_picture
from mylib.env.registry import make_env


@dataclass(frozen=True)
class _Family:
    """Games whose ids start alike."""

    make: Callable[..., gym.Env[Any, Any]] = make_env
    repeat: int = 1
    module: str | None = None  # which registers them
    package: str | None = None  # which provides that


def _tetris(task: str, **kwargs: Any) -> gym.Env[Any, Any]:
    wrappers = import_module("tetris_gymnasium.wrappers.observation")
    return wrappers.RgbObservation(make_env(task, **kwargs))


_GRID = _Family(partial(make_minigrid_env, view="full-rgb", absolute_actions=True))
_FAMILIES = {
    "MiniGrid-": _GRID,
    "BabyAI-": _GRID,
    "tetris_gymnasium/": _Family(_tetris, 1, "tetris_gymnasium.envs", "tetris-gymnasium"),
    "FlappyBird-": _Family(
        partial(make_env, use_lidar=False), 2, "flappy_bird_gymnasium", "flappy-bird-gymnasium"
    ),
}


def make_game_env(
    task: str,
    seed: int | None = None,
    max_steps: int = 1000,
    *,
    repeat: int | None = None,
    **kwargs: Any,
) -> gym.Env[Any, Any]:
    """One env whose observations are pictures [H, W, 3]: its own, or else what it renders.

    Args:
        max_steps: the agent's steps after which an episode is truncated.
        repeat: the game's steps for each of the agent's, whose rewards are summed. By default,
            what suits the game.
        kwargs: for the game itself.
    """
    family = next((one for start, one in _FAMILIES.items() if task.startswith(start)), _Family())
    repeat = family.repeat if repeat is None else repeat
    if min(max_steps, repeat) < 1:
        raise UsageError(f"max_steps and repeat must be at least 1, got {max_steps} and {repeat}.")
    if family.module:
        try:
            import_module(family.module)
        except ModuleNotFoundError as error:
            raise UsageError(f"{task} needs a package: pip install {family.package}") from error
    limit = max_steps * repeat
    # MiniGrid counts steps itself, and would not notice a wrapper's longer limit.
    make = partial(
        family.make, task, **{"max_steps" if family is _GRID else "max_episode_steps": limit}
    )
    env = make(**kwargs)
    shows_pictures = is_picture(env.observation_space)
    if not shows_pictures:
        env.close()
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise UsageError(f"{task} neither observes nor renders pictures.")
        env = make(**{**kwargs, "render_mode": "rgb_array"})
    if repeat > 1:
        env = gym.wrappers.RepeatAction(env, repeat)
    if not shows_pictures:
        env = gym.wrappers.AddRenderObservation(env)
        if kwargs.get("render_mode") == "human":
            env = gym.wrappers.HumanRendering(env)
    if seed is not None:
        env.reset(seed=seed)
        env.action_space.seed(seed)
    return env
