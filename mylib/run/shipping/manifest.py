"""A run's agent.json: how to make its policy, and how its tests observed and acted."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.data import Collector, Origin
from mylib.data.tables.schema import KEY as TABLE
from mylib.env import VectorEnvNormObs, VectorEnvWrapper, is_atari
from mylib.env.adapt import backend_of
from mylib.env.space_json import space_from_json, space_to_json
from mylib.policy import BasePolicy
from mylib.run.settings.config_file import read_json, write_json
from mylib.run.shipping.blueprint import NotDescribable, describe
from mylib.run.shipping.normalizer import describe_normalizer, normalizer_of
from mylib.run.shipping.stalls import describe_fire
from mylib.run.weights import WEIGHTS_NAME, load_weights, weights_file

AGENT_NAME = "agent.json"
FORMAT = 2
_MOST_MIB = 64


class Played(NamedTuple):
    """A vector env that no collector has."""

    env: Any
    preprocess_fn: None = None


def describe_policy(policy: BasePolicy) -> dict[str, Any]:
    try:
        return {"policy": describe(policy)}
    except NotDescribable as part:
        return {"policy": None, "own_part": str(part)}


def describe_noise(tests: Collector | None) -> dict[str, Any]:
    """The exploration noise of a collector whose policy is ready for a test."""
    if tests is None or not tests.exploration_noise:
        return {"exploration_noise": False, "eps": 0.0}
    assert isinstance(tests.policy, BasePolicy)
    chooser = tests.policy.epsilon_greedy()
    return {"exploration_noise": True, "eps": float(np.mean(chooser.eps)) if chooser else 0.0}


def read_manifest(path: Path) -> dict[str, Any]:
    return read_json(path, _MOST_MIB, FORMAT)


def load_as_tested(policy: BasePolicy, path: str, only_to_play: bool) -> dict[str, Any] | None:
    """Load weights, and return the normaliser that their envs had.

    A policy that is only to play also takes the action bounds that a run with no env found in
    its data, as its weights were trained for those.
    """
    file = weights_file(path)
    normalizer, beside = load_weights(policy, file), file.with_name(AGENT_NAME)
    if not (file.stem.partition("-")[0] == Path(WEIGHTS_NAME).stem and beside.is_file()):
        return normalizer
    manifest, own = read_manifest(beside), policy.action_space
    try:
        bounds = space_from_json(manifest["action_space"]) if manifest.get("no_env") else None
        normalizer = normalizer or manifest["preprocessing"].get("norm_obs")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{beside} is damaged: {error!r:.300}") from error
    are_boxes = isinstance(bounds, spaces.Box) and isinstance(own, spaces.Box)
    if only_to_play and are_boxes and policy.action_scaling:
        policy.action_space = bounds
    return normalizer


def write_manifest(
    path: Path, policy: dict[str, Any], noise: dict[str, Any], source: Collector | Played | Origin
) -> None:
    """`source` is the collector that tests or, in a run with no env, the origin of the rows."""
    if isinstance(source, Origin):
        task, done_before = source.task, source.preprocessing
        steps = {TABLE: done_before[TABLE]} if TABLE in done_before else {}
        observations, actions = source.observation_space, source.action_space
    else:
        backend, steps = backend_of(source.env), _steps_of(source)
        task, done_before = backend.describe()
        observations, actions = backend.single_observation_space, backend.action_spaces[0]
        if normalizer := normalizer_of(source.env):
            observations = normalizer.venv.observation_space[0]
    if "frame_skip" in done_before or "DeepMindAtari" in done_before.get("wrappers", ()):
        steps["atari"] = True
        if task and is_atari(task):
            steps |= describe_fire(task)
    content = {
        "format": FORMAT,
        "task": task,
        "observation_space": space_to_json(observations),
        "action_space": space_to_json(actions),
        "preprocessing": steps,
        "tests": noise,
        "no_env": isinstance(source, Origin),
    }
    write_json(path, content | policy)


def _steps_of(collector: Collector | Played) -> dict[str, Any]:
    steps: dict[str, Any] = {}
    own = {"after": ["preprocess_fn"] if collector.preprocess_fn else [], "before": []}
    envs = collector.env
    while isinstance(envs, VectorEnvWrapper):  # from the policy's side to the env's
        if type(envs) is VectorEnvNormObs and envs is normalizer_of(collector.env):
            steps["norm_obs"] = describe_normalizer(envs)
        else:
            own["before" if "norm_obs" in steps else "after"].append(type(envs).__name__)
        envs = envs.venv
    if sides := [side for side, names in own.items() if names]:
        steps |= {"own": " and ".join(own["before"] + own["after"]), "own_sides": sides}
    spec = getattr(envs, "spec", None)
    for wrapper in getattr(spec[0] if isinstance(spec, list) else spec, "additional_wrappers", ()):
        if wrapper.name in ("WarpFrames", "MaskFromInfo"):
            steps["warp" if wrapper.name == "WarpFrames" else "mask"] = asdict(wrapper)["kwargs"]
    return steps
