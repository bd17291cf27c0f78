"""Losses that learn features of observations without any reward."""

import torch
from torch import Tensor, nn

from mylib.core.devices import widest_float

_LEAST_VARIANCE = 1e-12  # of the features' mean square: less is float32's rounding


def whiten(features: Tensor, shrinkage: float = 1e-6) -> Tensor:
    """[B, D] -> [B, D] with zero mean and identity covariance, by Cholesky's factor.

    `shrinkage` times the mean variance is added along every axis, so that identical rows, or fewer
    than D, can be whitened too. A fixed amount would reward features for shrinking below it.

    Args:
        features: a row for each sample.
    """
    has_float64 = widest_float(features.device) == torch.float64
    rows = (features if has_float64 else features.cpu()).double()
    centred = rows - rows.mean(0)
    covariance = centred.T @ centred / max(1, len(rows) - 1)
    floor = _LEAST_VARIANCE * (rows.square().mean() + _LEAST_VARIANCE)
    added = (shrinkage * covariance.diagonal().mean() + floor).detach()
    identity = torch.eye(len(covariance), dtype=rows.dtype, device=rows.device)
    factor, _ = torch.linalg.cholesky_ex(covariance + added * identity)  # a NaN passes through
    white = torch.linalg.solve_triangular(factor, centred.T, upper=False).T
    return white.to(features.dtype).to(features.device)


def whitened_mse(first: Tensor, second: Tensor, shrinkage: float = 1e-6) -> Tensor:
    """W-MSE (Ermolov and Sebe 2020). Pairs [B, D], all whitened together -> loss [B].

    Args:
        first, second: the latents of two views of the same samples.
        shrinkage: as for `whiten`.
    """
    first, second = whiten(torch.cat([first, second]), shrinkage).chunk(2)
    return (first - second).square().mean(1)


def contrastive(actual: Tensor, predicted: Tensor) -> Tensor:
    """InfoNCE (van den Oord et al. 2018): each row [B, D] picks its own prediction -> loss [B].

    Args:
        actual, predicted: the true next latents, and their predictions.
    """
    own = torch.arange(len(actual), device=actual.device)
    return nn.functional.cross_entropy(actual @ predicted.T, own, reduction="none")
