"""Finding a module's state beyond its weights, so that a subclass need not list its own."""

import copy
from typing import Any

import numpy as np
import torch
from torch import nn

from mylib.core.plain import from_plain, to_plain

_NUMERIC = (bool, int, float, np.number, np.bool_, np.ndarray, torch.Tensor)
_MODES = ("training", "updating")


def gather(owner: nn.Module) -> dict[str, Any]:
    state: dict[str, Any] = {}
    for name, value in {**vars(owner), **dict(owner.named_children())}.items():
        if isinstance(value, torch.Generator):
            state[name] = value.get_state()
        elif isinstance(value, np.random.Generator):
            state[name] = to_plain(value.bit_generator.state)
        elif hasattr(value, "get_state") and not isinstance(value, np.random.RandomState):
            state[name] = value.get_state()
        elif hasattr(value, "state_dict") and not isinstance(value, nn.Module):
            state[name] = to_plain(value.state_dict(), name)
        elif isinstance(value, _NUMERIC) and name not in _MODES:
            state[name] = to_plain(value, name)
    return state


def scatter(owner: nn.Module, state: dict[str, Any]) -> None:
    for name, saved in state.items():
        value = getattr(owner, name, None)  # which also makes an optimiser that waits for first use
        if isinstance(value, torch.Generator):
            value.set_state(saved.cpu())
        elif isinstance(value, np.random.Generator):
            value.bit_generator.state = from_plain(saved)
        elif value is not None and hasattr(value, "set_state"):
            value.set_state(saved)
        elif value is not None and hasattr(value, "load_state_dict"):
            value.load_state_dict(copy.deepcopy(from_plain(saved)))
        elif isinstance(value, torch.Tensor) and value.shape == saved.shape:
            value.detach().copy_(saved)  # in place, as an optimiser may hold it
        else:
            setattr(owner, name, copy.deepcopy(from_plain(saved)))
