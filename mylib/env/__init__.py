"""Vector environments and games. Importing this package loads no torch, ale-py or minigrid."""

from importlib import import_module
from typing import Any

from mylib.env.action_wrappers import (
    ContinuousToDiscrete,
    MultiDiscreteToDiscrete,
    TruncatedAsTerminated,
)
from mylib.env.atari.make import make_atari_env, wrap_deepmind
from mylib.env.games import make_game_env
from mylib.env.grid.maps import GridMap, parse_map, read_map
from mylib.env.grid.minigrid import make_minigrid_env
from mylib.env.grid.text import grid_as_text
from mylib.env.multiagent import PettingZooEnv
from mylib.env.pixels import ClipRewards, WarpFrames
from mylib.env.registry import is_atari, make_env
from mylib.env.vector.envs import (
    BaseVectorEnv,
    DummyVectorEnv,
    ShmemVectorEnv,
    SubprocVectorEnv,
    VectorEnvWrapper,
)
from mylib.env.wrappers import MaskFromInfo, VectorEnvNormObs

__all__ = [
    "BaseVectorEnv",
    "ClipRewards",
    "ContinuousToDiscrete",
    "DummyVectorEnv",
    "GridMap",
    "MaskFromInfo",
    "MultiDiscreteToDiscrete",
    "PettingZooEnv",
    "ShmemVectorEnv",
    "SubprocVectorEnv",
    "TruncatedAsTerminated",
    "VectorEnvNormObs",
    "VectorEnvWrapper",
    "WarpFrames",
    "grid_as_text",
    "is_atari",
    "make_atari_env",
    "make_env",
    "make_game_env",
    "make_minigrid_env",
    "parse_map",
    "read_map",
    "wrap_deepmind",
]


def __getattr__(name: str) -> Any:
    """Tianshou has `RayVectorEnv` here. Ray is an extra, so it is imported only on use."""
    if name != "RayVectorEnv":
        raise AttributeError(f"module 'mylib.env' has no attribute {name!r}")
    return import_module("mylib.utils.stand_ins").RayVectorEnv
