"""SOAP (Vyas et al. 2024, Improving and Stabilizing Shampoo using Adam)."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from mylib.core.errors import UsageError

_STEPS_PER_COVARIANCE_UPDATE = 4
_COVARIANCE_DECAY = 0.95
_SIDES = ("left", "right")


class SOAP(torch.optim.Optimizer):
    """Adam, run in the eigenbasis of each weight matrix's gradient covariances.

    Adam scales each weight's step separately. This also undoes the correlations between a layer's
    inputs, and between its outputs, so weak signals are learned about as fast as strong ones. A
    step costs several matrix products, which pays for small networks.

    A weight is treated as a matrix [outputs, everything else]. Vectors get plain Adam.

    Args:
        refresh_steps: steps between updates of the eigenbases.
        max_side: a longer side of a matrix is not rotated, as its basis would take side² floats.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-6,
        refresh_steps: int = 50,
        max_side: int = 1024,
    ) -> None:
        if lr < 0 or eps <= 0 or refresh_steps < 1 or not all(0 <= beta < 1 for beta in betas):
            raise UsageError("SOAP needs lr >= 0, eps > 0, refresh_steps >= 1 and betas in [0, 1)")
        options = {"refresh_steps": refresh_steps, "max_side": max_side}
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, **options})

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for param in group["params"]:
                    if param.grad is not None:
                        self._update(param, param.grad, group)
        return loss

    def _update(self, param: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        grad = grad.reshape(len(grad) if grad.ndim > 1 else 1, -1)
        state = self.state[param]
        if not state:
            state.update(_initial_state(grad, group["max_side"] if param.ndim > 1 else 0))
        step = state["step"] = int(state["step"]) + 1
        if step % _STEPS_PER_COVARIANCE_UPDATE == 0:
            for side, matrix in zip(_SIDES, (grad, grad.T)):
                if side in state:
                    covariance = state[f"{side}_covariance"]
                    covariance.addmm_(
                        matrix, matrix.T, beta=_COVARIANCE_DECAY, alpha=1 - _COVARIANCE_DECAY
                    )
        if step % group["refresh_steps"] == 0:
            _refresh_bases(state)

        beta1, beta2 = group["betas"]
        rotated = _into_basis(grad, state)
        state["mean"].lerp_(rotated, 1 - beta1)
        state["square"].mul_(beta2).addcmul_(rotated, rotated, value=1 - beta2)
        spread = (state["square"] / (1 - beta2**step)).sqrt_().add_(group["eps"])
        direction = _out_of_basis(state["mean"] / spread, state)
        param.add_(direction.view(param.shape), alpha=-group["lr"] / (1 - beta1**step))


def _initial_state(grad: Tensor, max_side: int) -> dict[str, Any]:
    state = {"step": 0, "mean": grad.new_zeros(grad.shape), "square": grad.new_zeros(grad.shape)}
    for side, matrix in zip(_SIDES, (grad, grad.T)):
        if len(matrix) <= max_side:
            covariance = state[f"{side}_covariance"] = matrix @ matrix.T
            # One gradient's covariance has many zero eigenvalues, on which float32 may fail.
            eigenvectors = torch.linalg.eigh(covariance.cpu().double()).eigenvectors
            state[side] = eigenvectors.flip(1).to(grad)
    return state


def _refresh_bases(state: dict[str, Any]) -> None:
    """One step of orthogonal iteration toward the covariances' eigenvectors, largest first."""
    mean = _out_of_basis(state["mean"], state)
    for axis, side in enumerate(_SIDES):
        if side in state:
            stretched = state[f"{side}_covariance"] @ state[side]
            order = (state[side] * stretched).sum(0).argsort(descending=True)
            state["square"] = state["square"].index_select(axis, order)
            state[side] = torch.linalg.qr(stretched[:, order]).Q
    state["mean"] = _into_basis(mean, state)


def _into_basis(matrix: Tensor, state: dict[str, Any]) -> Tensor:
    matrix = state["left"].T @ matrix if "left" in state else matrix
    return matrix @ state["right"] if "right" in state else matrix


def _out_of_basis(matrix: Tensor, state: dict[str, Any]) -> Tensor:
    matrix = state["left"] @ matrix if "left" in state else matrix
    return matrix @ state["right"].T if "right" in state else matrix
