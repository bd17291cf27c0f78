"""A policy as the calls that made it, so that it can be made again from data alone.

Only the library's public constructors are named, so a blueprint lasts for as long as they do.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from mylib.core import MultipleLRSchedulers
from mylib.core.construction import call_that_made
from mylib.core.torch_internals import has_hooks
from mylib.data import ReplayBuffer
from mylib.env.space_json import space_from_json, space_to_json
from mylib.exploration import BaseNoise, GaussianNoise
from mylib.net.encoders import make_encoder

Blueprint = list[dict[str, Any]]  # calls, each of which may use the results of those before it

_NETS = ("atari", "common", "continuous", "discrete", "encoders", "memory", "recurrent", "volume")
_LAYERS = ("Linear", "LayerNorm", "BatchNorm1d", "Identity", *nn.modules.activation.__all__)
_ONLY_FOR_TRAINING = (Optimizer, LRScheduler, MultipleLRSchedulers, BaseNoise, ReplayBuffer)


class NotDescribable(Exception):
    """Its message names the part that only the user's own code can make."""


def describe(policy: nn.Module) -> Blueprint:
    """The blueprint, once it has been seen to give the same layers."""
    names = {kind: name for name, kind in _constructors().items()}
    blueprint: Blueprint = []
    places: dict[nn.Module | BaseNoise, int] = {}

    def plain(value: Any) -> Any:
        is_our_noise = isinstance(value, BaseNoise) and type(value) in names
        if isinstance(value, nn.Module) or is_our_noise:
            if value not in places:
                kind, arguments = _call_of(value)
                blueprint.append({"call": name_of(kind), "with": plain(arguments)["dict"]})
                places[value] = len(blueprint) - 1
            return {"part": places[value]}
        if isinstance(value, dict):
            return {"dict": {key: plain(one) for key, one in value.items()}}
        if isinstance(value, list | tuple):
            items = [plain(one) for one in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, partial):
            first = {"after": plain(list(value.args))} if value.args else {}
            return {"layer": name_of(value.func), "with": plain(value.keywords)["dict"], **first}
        if isinstance(value, spaces.Space) and (space := space_to_json(value)):
            return {"space": space}
        if isinstance(value, torch.Tensor):
            return {"tensor": value.tolist()}
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if value is None or isinstance(value, _ONLY_FOR_TRAINING):
            return None
        if isinstance(value, int | float | str | torch.device):
            return str(value) if isinstance(value, torch.device) else value
        return {"layer": name_of(value), "with": {}}

    def name_of(kind: Any) -> str:
        if not (callable(kind) and kind in names):
            raise NotDescribable(getattr(kind, "__qualname__", type(kind).__name__))
        return names[kind]

    plain(policy)
    try:
        twin = build(blueprint, "cpu")
    except Exception as error:  # which must not keep the run from training
        raise NotDescribable(f"one that fails with {error!r:.200}") from error
    if any(map(has_hooks, policy.modules())) or repr(twin) != repr(policy):
        raise NotDescribable("a network that was changed after it was made")
    return blueprint


def build(blueprint: Blueprint, device: Any, most_weights: float = np.inf) -> Any:
    """Make the calls, with new random weights. It stops before those pass `most_weights`."""
    parts: list[nn.Module] = []

    def value_of(plain: Any) -> Any:
        match plain:
            case {"part": int(place)}:
                return parts[place]
            case {"dict": dict(items)}:
                return {k: device if k == "device" else value_of(v) for k, v in items.items()}
            case {"tuple": list(items)}:
                return tuple(map(value_of, items))
            case {"layer": str(name), "with": items}:
                return partial(
                    named(name), *value_of(plain.get("after", [])), **value_of({"dict": items})
                )
            case {"space": space}:
                return space_from_json(space)
            case {"tensor": numbers}:
                return torch.tensor(numbers, requires_grad=True)
        return list(map(value_of, plain)) if isinstance(plain, list) else plain

    def named(name: str) -> Any:
        if name not in _constructors():
            raise ValueError(f"{name!r:.80} is no network or policy of this version")
        return _constructors()[name]

    def count(module: nn.Module, name: str, weight: torch.Tensor) -> None:
        nonlocal most_weights
        if (most_weights := most_weights - weight.numel()) < 0:
            raise ValueError("it describes more weights than were saved")

    counting = nn.modules.module.register_module_parameter_registration_hook(count)
    with counting, _generators_kept():
        for call in blueprint:
            parts.append(named(call["call"])(**value_of({"dict": call["with"]})))
    for part in parts[-1].modules():
        if "device" in vars(part):  # where it puts its inputs, also if the script left that unsaid
            vars(part)["device"] = device
    return parts[-1].to(device)


@contextmanager
def _generators_kept() -> Iterator[None]:
    """Making networks draws random numbers, which would change the rest of a run."""
    state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        np.random.set_state(state)


def _call_of(part: nn.Module | BaseNoise) -> tuple[Any, dict[str, Any]]:
    if (call := call_that_made(part)) is None:
        raise NotDescribable(type(part).__name__)
    return call


@cache
def _constructors() -> dict[str, Any]:
    found = {f"torch.nn.{name}": getattr(nn, name) for name in _LAYERS}
    found["mylib.net.encoders.make_encoder"] = make_encoder
    for path in ("mylib.policy", "mylib.exploration", *(f"mylib.net.{name}" for name in _NETS)):
        for name in (module := import_module(path)).__all__:
            kind = getattr(module, name)
            if isinstance(kind, type) and issubclass(kind, nn.Module | GaussianNoise):
                found[f"{path}.{name}"] = kind
    return found
