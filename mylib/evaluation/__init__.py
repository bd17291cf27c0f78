"""Off-policy evaluation: what a policy would earn, judged from a log of other decisions."""

from mylib.evaluation.estimates import Estimate
from mylib.evaluation.fitted_q import fitted_q_evaluation
from mylib.evaluation.importance import (
    importance_sampling,
    weighted_doubly_robust,
    weighted_importance_sampling,
)
from mylib.evaluation.logs import Log
from mylib.evaluation.selection import ValueEstimator
from mylib.evaluation.verdicts import Evaluation, evaluate

__all__ = [
    "Estimate",
    "Evaluation",
    "Log",
    "ValueEstimator",
    "evaluate",
    "fitted_q_evaluation",
    "importance_sampling",
    "weighted_doubly_robust",
    "weighted_importance_sampling",
]
