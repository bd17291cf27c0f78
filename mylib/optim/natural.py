"""Steps along the natural gradient (Kakade 2001), found without forming the Fisher matrix."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mylib.core.errors import NonFiniteError

_ITERATIONS, _TOLERANCE = 10, 1e-10  # of conjugate gradients


class NaturalGradient(NamedTuple):
    weights: Sequence[Tensor]
    start: list[Tensor]  # their values when it was found
    direction: Tensor  # downhill, for all the weights end to end
    curvature: Tensor  # along it; a step of the size s diverges by s² times half of this

    @classmethod
    def of(
        cls, loss: Tensor, divergence: Tensor, weights: Sequence[Tensor], damping: float
    ) -> "NaturalGradient":
        """`divergence` is of the policy from a detached copy, so its Hessian is Fisher's matrix."""
        gradient = _flat_gradient(loss, weights)
        slope = _flat_gradient(divergence, weights, create_graph=True)

        def fisher_times(vector: Tensor) -> Tensor:
            return _flat_gradient(slope @ vector, weights) + damping * vector

        direction = -conjugate_gradients(fisher_times, gradient)
        if not direction.isfinite().all():
            raise NonFiniteError(
                "The natural gradient is not finite; the weights are as they were."
            )
        start = [weight.detach().clone() for weight in weights]
        return cls(weights, start, direction, direction @ fisher_times(direction))

    @torch.no_grad()
    def step(self, size: float) -> None:
        """Put the weights this far from where they started."""
        parts = self.direction.split([weight.numel() for weight in self.weights])
        for weight, start, part in zip(self.weights, self.start, parts):
            weight.copy_(start + size * part.view_as(weight))


def conjugate_gradients(times: Callable[[Tensor], Tensor], wanted: Tensor) -> Tensor:
    """About the x for which `times(x)` is `wanted`, if that is symmetric and positive definite."""
    x, residual, search = torch.zeros_like(wanted), wanted, wanted
    for _ in range(_ITERATIONS):
        if (size := residual @ residual) < _TOLERANCE:
            break
        step = size / (search @ (image := times(search)))
        x, residual = x + step * search, residual - step * image
        search = residual + (residual @ residual) / size * search
    return x


def _flat_gradient(value: Tensor, weights: Sequence[Tensor], create_graph: bool = False) -> Tensor:
    options: dict[str, Any] = dict(
        create_graph=create_graph, retain_graph=True, materialize_grads=True
    )
    return torch.cat([part.ravel() for part in torch.autograd.grad(value, weights, **options)])
