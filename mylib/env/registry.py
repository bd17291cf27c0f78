"""Making envs by name, with a remedy in the message when the name is wrong."""

import difflib
import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from mylib.core.errors import UsageError, did_you_mean

_ROBOTS = ("Fetch", "HandReach", "HandManipulate", "PointMaze", "AntMaze", "AdroitHand")
GRID_WORLDS = {
    "mylib/FourRooms-v0": "classic_fourrooms",
    "mylib/Dayan-v0": "dayan",
    "mylib/MirroredRooms-v0": "mirrored_rooms",
    "mylib/FourState-v0": "four_state",
    "mylib/OpenRoom-v0": "openroom",
    "mylib/GridWorld-v0": "classic_fourrooms",  # for a `layout=` of your own
}
for _id, _map in GRID_WORLDS.items():
    gym.register(_id, "mylib.env.grid.world:GridWorldEnv", kwargs={"layout": _map})
gym.register("mylib/BitFlip-v0", "mylib.env.tasks.bits:BitFlipEnv")
gym.register("mylib/Chain-v0", "mylib.tabular.chain:chain_env", max_episode_steps=50)
for _id, _view in (("mylib/Maze-v0", "cell"), ("mylib/PixelMaze-v0", "pixels")):
    gym.register(_id, "mylib.env.tasks.maze:MazeEnv", max_episode_steps=200, kwargs={"view": _view})
gym.register("mylib/Volume-v0", "mylib.env.tasks.volume:VolumeEnv", max_episode_steps=30)
gym.register("mylib/Labyrinth-v0", "mylib.env.tasks.labyrinth:LabyrinthEnv", max_episode_steps=1000)
gym.register(
    "mylib/CartPoleNoVelocity-v0",
    "mylib.env.tasks.cartpole:without_velocities",
    reward_threshold=475.0,
    max_episode_steps=500,
)


def make_env(task: str, **kwargs: Any) -> gym.Env[Any, Any]:
    """`gymnasium.make`, but a wrong `task` or keyword gives a `UsageError` that says what to do.

    A task written `module:Id` imports `module` first, which should register `Id`.
    """
    spec = find_spec(task)
    try:
        return gym.make(spec.id, **kwargs)
    except gym.error.DependencyNotInstalled as error:
        raise UsageError(f"{task} needs another package: {error}") from error
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        cause = str(error).split(" was raised from")[0]
        raise UsageError(f"{task} does not take the keywords {kwargs}: {cause}") from error


def find_spec(task: str) -> EnvSpec:
    module, _, name = task.rpartition(":")
    if module:
        import_for(module, f"task {task!r}")
    if name not in gym.registry:
        register_atari()
    if name not in gym.registry:
        importlib.import_module("minigrid")  # registers its tasks
    if name not in gym.registry and name.startswith(_ROBOTS):
        import_for("gymnasium_robotics", f"task {task!r}")
    if name in gym.registry:
        return gym.registry[name]
    nearest = _nearest_id(name)
    remedy = f"Did you mean {nearest}?" if nearest else "For an env of your own, write module:Id."
    raise UsageError(f"Unknown task {task!r}. {remedy}")


def import_for(module: str, purpose: str) -> ModuleType:
    if not all(map(str.isidentifier, module.split("."))):
        raise UsageError(
            f"{module!r}, for {purpose}, is not a module's name, as plant is for plant.py."
        )
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        nearby = [file.stem for file in Path().glob("*.py") if file.stem != module]
        remedy = did_you_mean(module, nearby, "Install it, or add its folder to PYTHONPATH.")
        raise UsageError(f"Cannot import {module!r} for {purpose}: {error}. {remedy}") from error


def is_atari(task: str) -> bool:
    """False too for a task that is not registered yet."""
    register_atari()
    return str(getattr(gym.registry.get(task), "entry_point", "")).startswith("ale_py")


def _nearest_id(name: str) -> str | None:
    spellings = {}
    for spec in sorted(
        gym.registry.values(), key=lambda s: (not s.namespace, s.version or 0, s.id)
    ):
        # The bare name counts too, so that "pong" finds PongNoFrameskip-v4: later ids win.
        bare = spec.name.lower().removesuffix("noframeskip")
        spellings[spec.id.lower()] = spellings[bare] = spec.id
    matches = difflib.get_close_matches(name.lower(), spellings, n=1)
    return spellings[matches[0]] if matches else None


def register_atari() -> None:
    import ale_py  # registers the games

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
