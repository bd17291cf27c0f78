"""What the policies that choose among discrete actions share."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.core.overrides import is_stock
from mylib.data import Batch, to_numpy
from mylib.env.actions import require_legal_action
from mylib.policy.base import BasePolicy


def features_and_mask(batch: Batch, key: str = "obs") -> tuple[Any, np.ndarray | None]:
    """What the network is to see of `batch[key]`, and which actions are legal there."""
    obs = batch[key]
    mask = mask_of(obs)
    if mask is not None and key == "obs":  # a next state may be terminal, and allow none
        require_legal_action(mask)
    return obs.obs if isinstance(obs, Batch) and "obs" in obs else obs, mask


def info_of(batch: Batch) -> Any:
    return batch.info if "info" in batch else Batch()


def mask_of(obs: Any) -> np.ndarray | None:
    if not (isinstance(obs, Batch) and "mask" in obs):
        return None
    mask = to_numpy(obs.mask)
    return mask[:, -1] if mask.ndim == 3 else mask  # of a stack, the newest state's


def masked(values: Tensor, mask: Any) -> Tensor:
    """values [B, A], with those that `mask` forbids put below all others."""
    if mask is None:
        return values
    illegal = sent(mask, values.device) == 0
    return values.masked_fill(illegal, torch.finfo(values.dtype).min)


def as_indices(act: Any, like: Tensor) -> Tensor:
    """Stored actions as [B] indices on the device of `like`."""
    return sent(act, like.device, torch.long).reshape(like.shape[0])


def at_actions(logits: Tensor, act: Any) -> Tensor:
    """logits [B, A, ...], act [B] -> [B, ...]."""
    act = as_indices(act, logits).view(-1, *[1] * (logits.ndim - 1))
    return logits.gather(1, act.expand(-1, 1, *logits.shape[2:])).squeeze(1)


def require_discrete(policy: BasePolicy, space: spaces.Space[Any]) -> None:
    if not is_stock(policy, "map_action"):
        return
    name = type(policy).__name__
    if not isinstance(space, spaces.Discrete):
        raise UsageError(f"{name} needs a task with Discrete actions, but this has {space}.")
    if space.start != getattr(policy.action_space, "start", 0):
        raise UsageError(f"Actions in {space} do not start at 0: give {name} action_space=.")
