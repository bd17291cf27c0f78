"""Moving values to where the networks are."""

from typing import Any

import torch
from torch import Tensor


def sent(value: Any, device: torch.device | str | None, dtype: torch.dtype | None = None) -> Tensor:
    """`value` on `device`. Unlike `as_tensor`, this does not wait for a GPU to finish its work."""
    tensor = torch.as_tensor(value, dtype=dtype)
    device = tensor.device if device is None else torch.device(device)
    if tensor.device == device:
        return tensor
    if tensor.dtype == torch.float64:
        tensor = tensor.to(widest_float(device))
    return tensor.to(device, non_blocking=tensor.is_cpu and device.type != "mps")


def widest_float(device: torch.device) -> torch.dtype:
    """Apple's GPUs, among others, have no float64."""
    return torch.float64 if device.type in ("cpu", "cuda") else torch.float32


def is_traced() -> bool:
    """Whether the caller is being compiled or exported, so that its tensors have no values.

    Torch's `is_compiling` is also true while another thread compiles.
    """
    return torch.compiler.is_dynamo_compiling() or torch.compiler.is_exporting()
