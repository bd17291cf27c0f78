"""Observations that come with a mask of legal actions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mylib.core.devices import sent
from mylib.data import Batch, to_numpy
from mylib.env.actions import require_legal_action


def features_and_mask(batch: Batch, key: str = "obs") -> tuple[Any, np.ndarray | None]:
    """What the network is to see of `batch[key]`, and which actions are legal there."""
    mask = mask_of(obs := batch[key])
    if mask is not None and key == "obs":  # a next state may be terminal, and allow none
        require_legal_action(mask)
    return features_of(obs), mask


def features_of(obs: Any) -> Any:
    return obs.obs if isinstance(obs, Batch) and "obs" in obs else obs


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
