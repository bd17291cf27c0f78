"""The statistics of a `VectorEnvNormObs`, which belong to the weights tested with them."""

from pathlib import Path
from typing import Any

from mylib.core.errors import UsageError
from mylib.env import VectorEnvNormObs, VectorEnvWrapper


def normalizer_of(envs: Any) -> VectorEnvNormObs | None:
    while isinstance(envs, VectorEnvWrapper):
        if isinstance(envs, VectorEnvNormObs):
            return envs
        envs = envs.venv
    return None


def describe_normalizer(envs: Any) -> dict[str, Any] | None:
    if (normalizer := normalizer_of(envs)) is None:
        return None
    rms = normalizer.obs_rms
    clip = float(rms.clip_max) if rms.clip_max else None
    return rms.get_state() | {"clip": clip, "epsilon": float(rms.eps)}


def restore_normalizer(envs: Any, description: dict[str, Any], source: str | Path) -> None:
    if (normalizer := normalizer_of(envs)) is None:
        raise UsageError(
            f"The weights in {source} expect normalised observations. "
            "Wrap the envs in VectorEnvNormObs, as their run did."
        )
    rms = normalizer.obs_rms
    if (rms.clip_max or None, rms.eps) != (description["clip"] or None, description["epsilon"]):
        raise UsageError(
            f"The weights in {source} were trained under VectorEnvNormObs with "
            f"clip_obs={description['clip']} and epsilon={description['epsilon']}. Use the same."
        )
    normalizer.set_state(description)
