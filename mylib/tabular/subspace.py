"""The best features for a task matrix, and how near to them others are."""

import warnings
from typing import Any

import numpy as np
from scipy.linalg import orth, svdvals

from mylib.core.errors import UsageError

_TIE = 1e-9  # of the largest singular value


class PrincipalSubspace:
    """The span of the top `dimension` left singular vectors of `tasks` [S, T].

    Attributes:
        vectors: those vectors [S, d].
        singular_values: all of them, the largest first.
        least_error: the squared error with which the vectors fit the tasks. No features do better.
    """

    def __init__(self, tasks: Any, dimension: int = 1) -> None:
        self.tasks = np.asarray(tasks, float)
        if self.tasks.ndim != 2 or not np.isfinite(self.tasks).all():
            raise UsageError(f"The tasks must be finite and [S, T], not {self.tasks.shape}.")
        if not 1 <= dimension <= min(self.tasks.shape):
            raise UsageError(
                f"The dimension is from 1 to {min(self.tasks.shape)}, not {dimension}."
            )
        left, values, _ = np.linalg.svd(self.tasks, full_matrices=False)
        self.vectors, self.singular_values = left[:, :dimension].copy(), values
        self.least_error = float(np.square(values[dimension:]).sum())
        gap = values[dimension - 1] - np.append(values, 0)[dimension]
        if gap <= _TIE * values[0] and dimension < len(left):
            warnings.warn(
                f"Singular values {dimension} and {dimension + 1} are equal, so the subspace is "
                "not unique, and distances from it may stay above 0.",
                stacklevel=2,
            )

    def measure(self, features: np.ndarray) -> dict[str, float]:
        """Of features Φ [S, d]. A direction that they have lost counts as a right angle."""
        if features.shape != self.vectors.shape:
            raise UsageError(f"The features must be {self.vectors.shape}, not {features.shape}.")
        basis, cosines = orth(features), np.zeros(features.shape[1])
        cosines[: basis.shape[1]] = svdvals(basis.T @ self.vectors).clip(0, 1)
        sizes = svdvals(features)
        metrics = {
            "grassmann_distance": np.linalg.norm(np.arccos(cosines)),
            "subspace_distance": 1 - np.square(cosines).mean(),
            "frobenius_error": np.square(self.tasks - basis @ (basis.T @ self.tasks)).sum(),
            "feature_norm": np.hypot.reduce(sizes),
            "stable_rank": np.square(sizes / sizes[0]).sum() if sizes[0] else 0,
            **({"dot_product": cosines[0]} if len(cosines) == 1 else {}),
        }
        return {name: float(value) for name, value in metrics.items()}

    def aligned(self, features: np.ndarray) -> np.ndarray:
        """The orthonormal basis [S, d] of the features' span that is nearest to `vectors`."""
        basis = np.linalg.qr(features).Q
        left, _, right = np.linalg.svd(basis.T @ self.vectors)
        return basis @ left @ right
