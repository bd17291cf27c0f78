"""Quantile regression (Dabney et al. 2018, Distributional RL with Quantile Regression)."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_MOST_PAIRS = 64 * 64  # for each row; with more, sorting is cheaper on a CPU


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


def quantile_pinball(pred: Tensor, target: Tensor, tau: Tensor) -> tuple[Tensor, Tensor]:
    """`quantile_huber` with |u| in place of Huber(u). Its minimum is at the true quantiles.

    Args:
        pred, target, tau: as for `quantile_huber`.
    """
    gap = target.detach()[:, None, :] - pred[:, :, None]  # [B, N, M]
    loss = gap * (tau.detach()[..., None] - (gap < 0).to(gap))
    return loss.sum(2).mean(1), gap.detach().abs().sum(2).mean(1)


def fraction_gradient(middles: Tensor, edges: Tensor) -> Tensor:
    """Yang et al. 2019: the slope [B, N − 1] of the Wasserstein distance in each inner fraction.

    Moving an edge hands a sliver of the curve from one step to the other. For a rising curve, this
    is the paper's 2 F(τ) − F(τ̂ above) − F(τ̂ below).

    Args:
        middles: [B, N], the quantiles at the steps' middles.
        edges: [B, N − 1], those at the fractions between them.
    """
    return (edges - middles[:, :-1]).abs() - (middles[:, 1:] - edges).abs()


class _QuantileHuber(torch.autograd.Function):
    """Finds the gradient along with the loss, so that autograd keeps no [B, N, M] tensor."""

    @staticmethod
    def forward(ctx: Any, pred: Tensor, target: Tensor, tau: Tensor) -> tuple[Tensor, Tensor]:
        sorts = pred.is_cpu and pred.shape[1] * target.shape[1] > _MOST_PAIRS
        # The weight is tau above the prediction and 1 - tau below, so each side is summed apart.
        above, below, slope_above, slope_below = (_by_sorting if sorts else _by_pairs)(pred, target)
        ctx.save_for_backward((tau * slope_above + (1 - tau) * slope_below) / -pred.shape[1])
        priority = (above + below).mean(1)
        ctx.mark_non_differentiable(priority)
        return (tau * above + (1 - tau) * below).mean(1), priority

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, loss_grad: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        (gradient,) = ctx.saved_tensors
        return gradient * loss_grad[:, None], None, None


def _by_pairs(pred: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    """Huber(u) summed over the targets above and below each prediction, then its derivative."""
    gap = target[:, None, :] - pred[:, :, None]  # [B, N, M]
    slope = gap.clamp(-1, 1)
    huber_over_slope = gap.sub_(slope, alpha=0.5)
    sides = slope.relu(), slope.clamp_(max=0)
    slopes = [side.sum(2) for side in sides]
    return *(side.mul_(huber_over_slope).sum(2) for side in sides), *slopes


def _by_sorting(pred: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    """`_by_pairs`, from running sums: between -1, 0 and 1, Huber is a polynomial in the target."""
    ordered = target.sort(1).values.double()  # the sums below nearly cancel
    centre = ordered[:, ordered.shape[1] // 2, None]
    ordered, p = ordered - centre, pred.double() - centre
    ends = torch.searchsorted(ordered, torch.cat([p - 1, p, p + 1], 1))
    powers = torch.stack([torch.ones_like(ordered), ordered, ordered.square()])
    running = torch.nn.functional.pad(powers.cumsum(2), (1, 0))
    low, middle, high = running.gather(2, ends.expand(3, -1, -1)).chunk(3, 2)
    # The count, sum and sum of squares of the targets in each of four ranges: [3, 4, B, N].
    count, total, squares = torch.stack(
        [low, middle - low, high - middle, running[..., -1:] - high], 1
    )
    gap = total - count * p
    half_square = (squares - p * (total + gap)) / 2
    above = half_square[2] + gap[3] - count[3] / 2
    below = half_square[1] - gap[0] - count[0] / 2
    return tuple(torch.stack([above, below, gap[2] + count[3], gap[1] - count[0]]).to(pred))
