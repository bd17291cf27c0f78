"""Moving values to where the networks are."""

from typing import Any

import torch
from torch import Tensor


def sent(value: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`value` on `device`. Unlike `as_tensor`, this does not wait for a GPU to finish its work."""
    tensor = torch.as_tensor(value, dtype=dtype)
    return tensor if tensor.device == device else tensor.to(device, non_blocking=tensor.is_cpu)
