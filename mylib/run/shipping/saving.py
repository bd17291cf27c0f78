"""Saving a policy that was trained without a `Run`, so that `load_agent` can load it."""

import os
from collections.abc import Sized
from pathlib import Path
from typing import Any

import gymnasium as gym

from mylib.core.errors import UsageError
from mylib.core.files import writing
from mylib.data import Collector
from mylib.env import DummyVectorEnv
from mylib.policy import BasePolicy
from mylib.run.settings.config_file import CONFIG_NAME
from mylib.run.shipping.manifest import (
    AGENT_NAME,
    Played,
    describe_noise,
    describe_policy,
    write_manifest,
)
from mylib.run.shipping.normalizer import describe_normalizer
from mylib.run.weights import WEIGHTS_NAME, save_weights


def save_agent(policy: BasePolicy, directory: str | os.PathLike[str], env: Any) -> Path:
    """Write policy.pth and agent.json to `directory`, for `load_agent` and `mylib export`.

    The agent will play in eval mode, without exploration noise. If the policy has a class of your
    own in it, `load_agent` will need a new one like it as `policy=`.

    Args:
        env: the env, vector env or `Collector` that the policy plays. It gives the spaces, and
            the statistics of a `VectorEnvNormObs`. It is not reset or stepped.
    """
    if not isinstance(policy, BasePolicy):
        raise UsageError(f"save_agent takes a policy first, and not a {type(policy).__name__}")
    if ((folder := Path(directory)) / CONFIG_NAME).exists():
        raise UsageError(f"{folder} holds a run, whose policy would be lost. Choose another.")
    played: Collector | Played
    if isinstance(env, gym.Env):
        played = Played(DummyVectorEnv([lambda: env]))
    elif isinstance(env, gym.vector.VectorEnv | Sized) and not isinstance(env, str):
        played = Played(env)
    elif isinstance(env, Collector):
        played = env
    else:
        raise UsageError(f"save_agent takes an env, a vector env or a Collector, not {env!r:.60}")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    save_weights(policy, folder / WEIGHTS_NAME, describe_normalizer(played.env))
    write_manifest(folder / AGENT_NAME, describe_policy(policy), describe_noise(None), played)
    return folder
