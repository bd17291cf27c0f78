"""A run's agent.json: how to make its policy, and what its evaluation did to observations."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from mylib.data import Collector, Origin
from mylib.env import VectorEnvNormObs, VectorEnvWrapper
from mylib.env.space_json import space_to_json
from mylib.policy import BasePolicy
from mylib.run.config_file import FORMAT, write_json
from mylib.run.shipping.blueprint import Calls, NotDescribable, describe

AGENT_NAME = "agent.json"


def describe_policy(policy: BasePolicy, calls: Calls) -> dict[str, Any]:
    try:
        return {"policy": describe(policy, calls)}
    except NotDescribable as part:
        return {"policy": None, "own_part": str(part)}


def write_manifest(path: Path, policy: dict[str, Any], source: Collector | Origin) -> None:
    """`source` is the collector that tests or, in a run with no env, the origin of the rows."""
    if isinstance(source, Origin):
        origin, steps = source, {}
        observations, actions = origin.observation_space, origin.action_space
    else:
        origin, steps = source._origin(), _steps_of(source)
        observations, actions = source._backend.observation_space, source._backend.action_spaces[0]
    done_before = origin.preprocessing
    if "frame_skip" in done_before or "DeepMindAtari" in done_before.get("wrappers", ()):
        steps["atari"] = True
    content = {
        "format": FORMAT,
        "task": origin.task,
        "observation_space": space_to_json(observations),
        "action_space": space_to_json(actions),
        "preprocessing": steps,
    }
    write_json(path, content | policy)


def _steps_of(collector: Collector) -> dict[str, Any]:
    steps: dict[str, Any] = {"own": "preprocess_fn"} if collector.preprocess_fn else {}
    envs = collector.env
    while isinstance(envs, VectorEnvWrapper):
        if type(envs) is VectorEnvNormObs and "norm_obs" not in steps:
            rms = envs.obs_rms
            steps["norm_obs"] = rms.get_state() | {"clip": rms.clip_max, "epsilon": rms.eps}
        else:
            steps["own"] = type(envs).__name__
        envs = envs.venv
    spec = getattr(envs, "spec", None)
    for wrapper in getattr(spec[0] if isinstance(spec, list) else spec, "additional_wrappers", ()):
        if wrapper.name in ("WarpFrames", "MaskFromInfo"):
            steps["warp" if wrapper.name == "WarpFrames" else "mask"] = asdict(wrapper)["kwargs"]
    return steps
