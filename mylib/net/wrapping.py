"""Wrappers that change how a network takes its input."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from mylib.data import Batch


class DataParallelNet(nn.Module):
    """`nn.DataParallel` that also takes arrays. Give the network `device=None`.

    Args:
        net: the network to run on each GPU.
    """

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = nn.DataParallel(net)

    def forward(self, obs: Any, *args: Any, **kwargs: Any) -> Any:
        device = next(self.parameters()).device
        return self.net(torch.as_tensor(obs, dtype=torch.float32, device=device), *args, **kwargs)


def get_dict_state_decorator(
    state_shape: dict[str, Any], keys: Sequence[str]
) -> tuple[Callable[[type], type], int]:
    """A decorator that has a network's class join these parts of a dict, and their joined size.

    `make_encoder` does the same, and its networks can be shipped.

    Args:
        keys: the entries to join, in order. `state_shape` has the shape of each.
    """
    sizes = {key: int(np.prod(state_shape[key])) for key in keys}

    def joined(obs: Any) -> Any:
        if not isinstance(obs, dict | Batch):
            return obs
        parts = [torch.as_tensor(obs[key]) for key in keys]
        is_single = parts[0].shape == np.empty(state_shape[keys[0]]).shape
        rows = () if is_single else (len(parts[0]),)
        return torch.cat([part.reshape(*rows, -1) for part in parts], -1)

    def decorator(kind: type) -> type:
        def forward(self: Any, obs: Any, *args: Any, **kwargs: Any) -> Any:
            return kind.forward(self, joined(obs), *args, **kwargs)  # type: ignore[attr-defined]

        return type(kind.__name__, (kind,), {"forward": forward})

    return decorator, sum(sizes.values())
