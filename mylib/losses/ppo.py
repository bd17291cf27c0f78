"""The losses of proximal policy optimisation (Schulman et al. 2017)."""

import torch
from torch import Tensor


def clipped_surrogate(
    ratio: Tensor, advantage: Tensor, eps: float, dual_clip: float | None = None
) -> Tensor:
    """The loss [B], given the new over the old probability of each action, and its advantage.

    `dual_clip` (Ye et al. 2020) bounds what an action with a negative advantage can cost.

    Args:
        ratio, advantage: [B].
        eps: the ratio is clipped to within this of 1.
    """
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - eps, 1 + eps) * advantage)
    if dual_clip:
        gain = torch.where(advantage < 0, torch.maximum(gain, dual_clip * advantage), gain)
    return -gain


def clipped_value_error(value: Tensor, old_value: Tensor, target: Tensor, eps: float) -> Tensor:
    """The larger squared error of `value`, and of `value` kept within `eps` of `old_value`.

    Args:
        target: the returns [B].
    """
    near = old_value + (value - old_value).clamp(-eps, eps)
    return torch.maximum((value - target).square(), (near - target).square())
