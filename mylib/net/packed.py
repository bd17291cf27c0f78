"""Many steps in a row on a small network, with its gradients side by side in one array."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mylib.data import Batch
from mylib.net import adam
from mylib.net.optimize import finite_values


class PackedSteps:
    """Clears, checks and clips all the gradients with one call each. Add to them in place.

    It lasts for one update, in which the optimiser's settings must not change.
    """

    def __init__(
        self, optim: torch.optim.Optimizer, max_norm: float | None, each_group: bool
    ) -> None:
        groups = [group["params"] for group in optim.param_groups]
        parts = groups if each_group else [[weight for group in groups for weight in group]]
        self._gradients = [_packed(part) for part in parts]
        adam.align(optim)
        self._max_norm = max_norm or math.inf
        self._step: Callable[[], Any] = adam.bound_step(optim) or optim.step

    @staticmethod
    def suit(optim: torch.optim.Optimizer, weights: list[Tensor]) -> bool:
        """Whether `optim` is a fused Adam of just these weights, into which no one has hooked."""
        held = {weight for group in optim.param_groups for weight in group["params"]}
        if not adam.is_fused(optim) or adam.is_watched(optim):
            return False
        return held == set(weights) and all(w.is_contiguous() for w in weights)

    def clear(self) -> None:
        for gradients in self._gradients:
            gradients.fill(0)

    def step(self, losses: dict[str, Any], batch: Batch) -> dict[str, float]:
        """What `step_if_finite` does."""
        norms = [math.sqrt(np.vdot(one, one)) for one in self._gradients]
        values = finite_values(losses, [*map(float, losses.values()), *norms], batch)
        for gradients, norm in zip(self._gradients, norms):
            if norm > self._max_norm:
                gradients *= self._max_norm / (norm + 1e-6)
        self._step()
        return values


def _packed(weights: list[Tensor]) -> np.ndarray:
    sizes = [weight.numel() for weight in weights]
    whole = torch.zeros(sum(sizes), dtype=torch.float32)
    for weight, share in zip(weights, whole.split(sizes)):
        weight.grad = share.view_as(weight)
    return whole.numpy()
