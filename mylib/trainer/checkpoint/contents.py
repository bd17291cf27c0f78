"""What a checkpoint holds of a trainer, and how it is put back."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from mylib.core.errors import UsageError, require_keys
from mylib.core.plain import from_plain, to_plain
from mylib.core.torch_internals import device_of
from mylib.data.buffer import checkpointing
from mylib.trainer.hooks import Training

KEYS = ("kind", "weights", "parts", "episodes", "extras", "random", "data", "rows", "blocks")

# The entries whose own keys do not depend on what has been played or learned.
_FIXED = ("train", "test", "open", "shown", "numpy", "generator", "state")


def capture(training: Training, extras: Mapping[str, Any]) -> dict[str, Any]:
    """All but the buffer's part, which a test does not change."""
    return {
        "kind": _kind(training),
        "weights": training.policy.state_dict(),
        "parts": {name: part.get_state() for name, part in _parts(training).items()},
        "episodes": {name: one.get_episodes() for name, one in training.collectors().items()},
        "extras": to_plain({name: part.get_state() for name, part in extras.items()}),
        "random": _random_states(),
    }


def require_fit(content: dict[str, Any], training: Training, extras: Mapping[str, Any]) -> None:
    """Each of the parts checks its own keys, as it is restored."""
    if content["kind"] != _kind(training):
        raise UsageError(f"it is for {content['kind']}, and this is {_kind(training)}")
    require_keys(content["parts"], _parts(training), "its entry parts")
    require_keys(content["extras"], extras, "its entry extras")
    episodes = {name: one.get_episodes() for name, one in training.collectors().items()}
    _require_like(content["episodes"], episodes, "episodes")
    _require_like(content["data"], training.get_data_state(), "data")
    _require_like(content["random"], _random_states(), "random")


def restore_learning(
    content: dict[str, Any], training: Training, large: dict[str, np.ndarray]
) -> None:
    """The weights, the buffer and the parts. `large` has the arrays that the rows only name."""
    training.policy.load_state_dict(content["weights"])
    if collector := training.train_collector:
        collector.buffer.reset()
        if content["rows"] is not None:
            checkpointing.restore_rows(collector.buffer, content["rows"], large)
    training.set_data_state(content["data"])
    for name, part in _parts(training).items():
        part.set_state(content["parts"][name])


def restore_playing(content: dict[str, Any], training: Training) -> int:
    """The episodes, and last the random states. Returns how many training envs start anew."""
    lost = {
        name: collector.set_episodes(content["episodes"][name], device_of(training.policy))
        for name, collector in training.collectors().items()
    }
    states = content["random"]
    random.setstate(states["python"])
    np.random.set_state(from_plain(states["numpy"]))
    torch.set_rng_state(states["torch"].clone())
    if torch.cuda.is_initialized():
        on_gpus = states["cuda"][: torch.cuda.device_count()]
        torch.cuda.set_rng_state_all([one.clone() for one in on_gpus])
    return lost.get("train", 0)


def _require_like(saved: Any, ours: Any, path: str) -> None:
    if isinstance(saved, dict) and isinstance(ours, dict):
        require_keys(saved, ours, f"its entry {path}")
        for key in ours.keys() & _FIXED:
            _require_like(saved[key], ours[key], f"{path}.{key}")


def _random_states() -> dict[str, Any]:
    return {
        "python": random.getstate(),
        "numpy": to_plain(np.random.get_state(legacy=False)),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
    }


def _parts(training: Training) -> dict[str, Any]:
    return {"policy": training.policy, "trainer": training, "logger": training.logger}


def _kind(training: Training) -> str:
    envs = [f"{one.env_num} {name} envs" for name, one in training.collectors().items()]
    return ", ".join([type(training).__name__, type(training.policy).__name__, *envs])
