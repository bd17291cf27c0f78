"""Vector environments and Atari. Importing this package loads neither torch nor ale-py."""

from mylib.env.atari import make_atari_env, wrap_deepmind
from mylib.env.registry import make_env
from mylib.env.vector import (
    BaseVectorEnv,
    DummyVectorEnv,
    ShmemVectorEnv,
    SubprocVectorEnv,
    VectorEnvWrapper,
)
from mylib.env.wrappers import MaskFromInfo, VectorEnvNormObs

__all__ = [
    "BaseVectorEnv",
    "DummyVectorEnv",
    "MaskFromInfo",
    "ShmemVectorEnv",
    "SubprocVectorEnv",
    "VectorEnvNormObs",
    "VectorEnvWrapper",
    "make_atari_env",
    "make_env",
    "wrap_deepmind",
]
