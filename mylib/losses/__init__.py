"""Pure functions of arrays and tensors. Losses give one value per sample, for callers to weight."""

from mylib.losses.offline import cql_gap, crr_weight
from mylib.losses.quantile import quantile_huber, quantile_midpoints
from mylib.losses.returns import gae, nstep_terms

__all__ = ["cql_gap", "crr_weight", "gae", "nstep_terms", "quantile_huber", "quantile_midpoints"]
