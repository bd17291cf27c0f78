"""Quantile regression (Dabney et al. 2018, Distributional RL with Quantile Regression)."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def quantile_midpoints(count: int) -> Tensor:
    """The fractions (i - 1/2) / count that `count` equally weighted quantiles estimate."""
    return (torch.arange(count) + 0.5) / count


def quantile_huber(pred: Tensor, target: Tensor, tau: Tensor) -> tuple[Tensor, Tensor]:
    """The quantile Huber loss, summed over targets and averaged over predictions.

    With u = target_j - pred_i, a pair costs |tau_i - 1[u <= 0]| * Huber(u).

    Args:
        pred: [B, N], the only input that receives a gradient.
        target: [B, M].
        tau: [N] or [B, N], the fraction that each prediction estimates.

    Returns:
        The loss [B], and the same sum without the quantile weights [B], for use as a priority.
    """
    return _QuantileHuber.apply(pred, target.detach(), tau.detach())


class _QuantileHuber(torch.autograd.Function):
    """Finds the gradient along with the loss, so that autograd keeps no [B, N, M] tensor."""

    @staticmethod
    def forward(ctx: Any, pred: Tensor, target: Tensor, tau: Tensor) -> tuple[Tensor, Tensor]:
        gap = target[:, None, :] - pred[:, :, None]  # [B, N, M]
        slope = gap.clamp(-1, 1)  # Huber's derivative
        huber_over_slope = gap.sub_(slope, alpha=0.5)
        # The weight is tau above the prediction and 1 - tau below, so sum each side apart.
        slope_above = slope.relu()
        slope_below = slope.clamp_(max=0)
        gradient = tau * slope_above.sum(2) + (1 - tau) * slope_below.sum(2)
        ctx.save_for_backward(gradient / -pred.shape[1])
        above = slope_above.mul_(huber_over_slope).sum(2)
        below = slope_below.mul_(huber_over_slope).sum(2)
        priority = (above + below).mean(1)
        ctx.mark_non_differentiable(priority)
        return (tau * above + (1 - tau) * below).mean(1), priority

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, loss_grad: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        (gradient,) = ctx.saved_tensors
        return gradient * loss_grad[:, None], None, None
