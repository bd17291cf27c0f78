"""MiniGrid and BabyAI tasks, through the minigrid package's own wrappers."""

from typing import Any, Literal, get_args

import gymnasium as gym

from mylib.core.errors import UsageError
from mylib.env.pixels import ClipRewards, WarpFrames
from mylib.env.registry import find_spec, make_env

View = Literal["symbolic", "full", "partial-rgb", "full-rgb"]
Mission = Literal["drop", "text", "encoded"]

_TILE_SIZE, _MOST_TILE_SIZE = 8, 64


def make_minigrid_env(
    task: str,
    view: View = "symbolic",
    *,
    tile_size: int = _TILE_SIZE,
    warp: bool = False,
    grey: bool = True,
    frame_stack: int = 1,
    clip_rewards: bool = False,
    layout_seed: int | None = None,
    absolute_actions: bool = False,
    sticky: float = 0.0,
    max_steps: int | None = None,
    mission: Mission = "drop",
    **kwargs: Any,
) -> gym.Env[Any, Any]:
    """One env of a task such as `MiniGrid-DoorKey-5x5-v0`.

    Args:
        view: the codes of the cells before the agent ("symbolic") or of all ("full"), from a
            MultiDiscrete space; or pictures of them, with `tile_size` pixels to a cell's side.
        warp: turn pictures into 84 × 84 frames, `grey` or not, in stacks of `frame_stack`.
        clip_rewards: give the sign of each reward.
        layout_seed: start every episode from the layout that this seed gives.
        absolute_actions: 0 to 3 face and step right, down, left and up. The rest are pickup, drop,
            toggle and done.
        sticky: the chance that the env repeats its last action in place of the chosen one.
        max_steps: the step limit, by which the task also scales its reward.
        mission: unless it is dropped, observations are dicts of `image`, `direction` and
            `mission`, which is text or the numbers of its words.
        kwargs: for the task itself, such as `render_mode`.
    """
    require_minigrid(task)
    for name, value, kind in (("view", view, View), ("mission", mission, Mission)):
        if value not in get_args(kind):
            raise UsageError(f"The {name} is one of {get_args(kind)}, not {value!r}.")
    if (warp and "rgb" not in view) or (frame_stack != 1 and not warp):
        raise UsageError("Stacked frames need warp=True (--warp), which needs an RGB view.")
    if not (0 <= sticky < 1 and 1 <= tile_size <= _MOST_TILE_SIZE):
        raise UsageError(
            f"sticky must be from 0 to under 1, and tile_size from 1 to {_MOST_TILE_SIZE}; "
            f"got {sticky} and {tile_size}."
        )
    if not (grey or warp):
        raise UsageError(
            "grey=False needs warp=True (--warp). Without it, pictures are never made grey."
        )
    if tile_size != _TILE_SIZE and "rgb" not in view:
        raise UsageError(f"tile_size needs an RGB view, as the {view} view has no pixels.")
    if max_steps is not None:
        if max_steps < 1:
            raise UsageError(f"max_steps must be at least 1, got {max_steps}.")
        kwargs["max_steps"] = max_steps

    from minigrid import wrappers

    from mylib.env.grid import wrappers as own

    env: Any = make_env(task, **kwargs)
    if layout_seed is not None:
        env = own.FixedLayout(env, layout_seed)
    if absolute_actions:
        env = wrappers.MoveActionWrapper(env)
    if sticky:
        env = gym.wrappers.StickyAction(env, sticky)
    if view == "partial-rgb":
        env = wrappers.RGBImgPartialObsWrapper(env, tile_size)
    elif view == "full-rgb":
        env = wrappers.RGBImgObsWrapper(env, tile_size)
    else:
        env = own.Codes(wrappers.FullyObsWrapper(env) if view == "full" else env)
    if mission == "drop":
        env = wrappers.ImgObsWrapper(env)
    elif mission == "encoded":
        env = own.NumberedWords(env)
    if warp:
        env = WarpFrames(env, 84, grey, frame_stack)
    return ClipRewards(env) if clip_rewards else env


def require_minigrid(task: str) -> None:
    """By its class, so that a user's own tasks count. Our grid worlds act and observe otherwise."""
    entry = find_spec(task).entry_point
    creator = gym.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
    bases = {base.__name__ for base in getattr(creator, "__mro__", ())}
    if "MiniGridEnv" not in bases or "GridWorldEnv" in bases:
        raise UsageError(f"{task} is not a MiniGrid task. Give one like MiniGrid-DoorKey-5x5-v0.")
