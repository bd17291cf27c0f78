"""Tianshou's import path for `mylib.net.discrete`."""

from mylib.net.discrete import (
    Actor,
    Critic,
    ImplicitQuantileNetwork,
    IntrinsicCuriosityModule,
    NoisyLinear,
    sample_noise,
)

__all__ = [
    "Actor",
    "Critic",
    "ImplicitQuantileNetwork",
    "IntrinsicCuriosityModule",
    "NoisyLinear",
    "sample_noise",
]
