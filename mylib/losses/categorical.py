"""Distributions over fixed returns (Bellemare et al. 2017, A Distributional Perspective on RL)."""

import torch
from torch import Tensor

_TINY = 1e-8


def project_onto_support(probs: Tensor, atoms: Tensor, support: Tensor) -> Tensor:
    """Share each atom's probability between its two neighbours in `support`, by nearness.

    Args:
        probs: [B, M].
        atoms: [B, M], where those probabilities lie. Any beyond the support go to its end.
        support: [N], evenly spaced and rising.

    Returns:
        Probabilities [B, N], which are not finite if an atom is not.
    """
    last = len(support) - 1
    place = ((atoms - support[0]) * (last / (support[-1] - support[0]))).clamp(0, last)
    below = place.nan_to_num().floor().clamp(max=last - 1)
    upper_share = probs * (place - below) + 0 * atoms  # clamping must not hide an infinity
    index = below.long()
    projected = probs.new_zeros(len(probs), len(support))
    return projected.scatter_add(1, index, probs - upper_share).scatter_add(
        1, index + 1, upper_share
    )


def categorical_cross_entropy(probs: Tensor, target: Tensor) -> Tensor:
    """−Σ_i target_i log probs_i. Both are [B, N] -> [B].

    Args:
        probs, target: the predicted and the wanted probabilities.
    """
    return -torch.sum(target.detach() * (probs + _TINY).log(), 1)
