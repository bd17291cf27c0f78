"""Many steps in a row on a small network, with its gradients side by side in one array."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mylib.data.transitions import Transitions
from mylib.engine import adam_kernel
from mylib.optim import Objective, adam
from mylib.optim.step import clipped_parts, finite_values, weights_in


class PackedSteps:
    """Clears, checks and clips all the gradients with one call each. Add to them in place.

    It lasts for one update, in which the optimiser's settings must not change.
    """

    def __init__(self, objective: Objective) -> None:
        self._gradients = [_packed(part) for part in clipped_parts(objective)]
        adam.align(objective.optim)
        self._max_norm = objective.max_norm or math.inf
        self._step = adam_kernel.bound_step(objective.optim)

    @staticmethod
    def suit(optim: torch.optim.Optimizer, weights: list[Tensor]) -> bool:
        """Whether `optim` is a fused Adam of just these weights, into which no one has hooked."""
        is_whole = adam_kernel.understands(optim) and set(weights_in(optim)) == set(weights)
        return is_whole and all(weight.is_contiguous() for weight in weights)

    def clear(self) -> None:
        for gradients in self._gradients:
            gradients.fill(0)

    def step(self, losses: dict[str, Any], t: Transitions) -> dict[str, float]:
        """What `step_if_finite` does."""
        norms = [math.sqrt(np.vdot(one, one)) for one in self._gradients]
        values = finite_values(losses, [*map(float, losses.values()), *norms], t)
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
