"""Pure functions of arrays and tensors. Losses give one value per sample, for callers to weight."""

from mylib.losses.categorical import categorical_cross_entropy, project_onto_support
from mylib.losses.gaussian import gaussian_kl, squashed_gaussian
from mylib.losses.offline import cql_gap, crr_weight, expectile_error
from mylib.losses.ppo import clipped_surrogate, clipped_value_error
from mylib.losses.quantile import (
    fraction_gradient,
    quantile_huber,
    quantile_midpoints,
    quantile_pinball,
)
from mylib.losses.representation import contrastive, whiten, whitened_mse
from mylib.losses.returns import bootstrapped, gae, nstep_terms
from mylib.losses.windows import rescale, unscale, window_returns

__all__ = [
    "bootstrapped",
    "categorical_cross_entropy",
    "clipped_surrogate",
    "clipped_value_error",
    "contrastive",
    "cql_gap",
    "crr_weight",
    "expectile_error",
    "fraction_gradient",
    "gae",
    "gaussian_kl",
    "nstep_terms",
    "project_onto_support",
    "quantile_huber",
    "quantile_midpoints",
    "quantile_pinball",
    "rescale",
    "squashed_gaussian",
    "unscale",
    "whiten",
    "whitened_mse",
    "window_returns",
]
