"""Learning a principal subspace from sampled entries of a task matrix (Le Lan et al. 2023)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from mylib.core.errors import NonFiniteError, UsageError
from mylib.tabular.mdp import Seed
from mylib.tabular.subspace import PrincipalSubspace

Method = Literal["lissa", "oracle", "naive", "naive++", "minibatch", "explicit"]
_CUTOFF = 1e-10  # of a pseudo-inverse
_MOST_ROWS = 1_000_000
_ADAM_DECAYS, _ADAM_EPS = np.array([0.9, 0.999])[:, None, None], 1e-8


@dataclass(frozen=True)
class Estimator:
    """A way to estimate the gradient of min_W ‖ΦW − Ψ‖² from one task and a few states.

    Attributes:
        method: how a task's weights are found; docs/tabular.md compares them.
        main_rows: M, the states whose features a step moves.
        weight_rows: N, the states in each estimate of Φᵀψ / S.
        inverse_rows: J, the states in each estimate of the inverse covariance.
        kappa: κ₀, LiSSA's step times the largest squared norm of a state's features.
        l2: adds this times its features to each drawn state's gradient.
        penalty: adds this to the diagonal of the covariance that LiSSA inverts.
    """

    method: Method = "lissa"
    main_rows: int = 32
    weight_rows: int = 32
    inverse_rows: int = 32
    kappa: float = 1.9
    l2: float = 0.0
    penalty: float = 0.0

    def __post_init__(self) -> None:
        if self.method not in get_args(Method):
            raise UsageError(f"The method is one of {get_args(Method)}, not {self.method!r}.")
        rows = (self.main_rows, self.weight_rows, self.inverse_rows)
        if not 1 <= min(rows) <= max(rows) <= _MOST_ROWS:
            raise UsageError(f"Each batch has 1 to {_MOST_ROWS:,} rows; got {rows}.")
        if not (0 < self.kappa < 2 and self.l2 >= 0 and self.penalty >= 0):
            raise UsageError("kappa must be between 0 and 2, and l2 and penalty 0 or more.")
        if self.penalty and self.method != "lissa":
            raise UsageError(f"Only lissa has a penalty, and the method is {self.method}.")

    def weights(
        self, features: np.ndarray, task: np.ndarray, main: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A task's weights w₁ and w₂ [2, d], or [1, d] if they are the same."""
        if self.method in ("oracle", "minibatch"):
            rows = main if self.method == "minibatch" else slice(None)
            return np.linalg.lstsq(features[rows], task[rows], _CUTOFF)[0][None]
        count = 1 if self.method == "naive" else 2
        rows = rng.integers(len(task), size=(count, self.weight_rows + self.inverse_rows))
        for_mean, for_inverse = np.split(rows, [self.weight_rows], 1)
        mean, rows = task[for_mean][:, None] @ features[for_mean], features[for_inverse]
        mean = mean.mT / self.weight_rows  # [K, d, 1]
        if self.method == "lissa":
            kappa = self.kappa / (np.square(features).sum(1).max() + self.penalty)
            return lissa(rows, mean, kappa, self.penalty)[..., 0]
        covariance = rows.mT @ rows / self.inverse_rows
        return (np.linalg.pinv(covariance, _CUTOFF, hermitian=True) @ mean)[..., 0]

    def gradient(
        self, features: np.ndarray, task: np.ndarray, main: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """The gradient [S, d] that these weights give for the states `main`."""
        gradient, rows = np.zeros_like(features), features[main]
        errors = rows @ weights[0] - task[main]
        np.add.at(gradient, main, errors[:, None] * weights[-1] + self.l2 * rows)
        return gradient


def lissa(rows: np.ndarray, target: np.ndarray, kappa: float, penalty: float = 0) -> np.ndarray:
    """Agarwal et al. 2017: about (E[φφᵀ] + penalty I)⁻¹ target, from rows φ [..., J, d].

    The target is [..., d, 1]. Its mean over draws has a bias that falls geometrically with J.
    """
    estimate = start = kappa * target
    for row in np.moveaxis(rows[..., None, :], -3, 0):
        estimate = start + (1 - kappa * penalty) * estimate - row.mT * (kappa * (row @ estimate))
    return estimate


def learn_subspace(
    truth: PrincipalSubspace,
    estimator: Estimator = Estimator(),
    steps: int = 200_000,
    lr: float = 0.01,
    *,
    lr_decay: bool = False,
    adam: bool = False,
    interval: int = 1000,
    seed: Seed = None,
) -> Iterator[tuple[np.ndarray, dict[str, float]]]:
    """Descend from N(0, 1) features. Of `truth`, only the tasks and the dimension are learned from.

    Iterate it: it yields the features and their metrics at the start, after every `interval` steps
    and at the end. With `lr_decay`, the learning rate falls linearly to 0.

    Args:
        estimator: how each step's gradient is estimated.
        steps: the gradient steps.
        adam: step with Adam in place of plain gradient descent.
    """
    (states, dimension), tasks = truth.vectors.shape, truth.tasks
    if not (steps >= 0 and lr >= 0 and interval >= 1):
        raise UsageError("steps and lr must be 0 or more, and interval 1 or more.")
    if estimator.method == "minibatch" and estimator.main_rows <= dimension:
        raise UsageError(f"minibatch would fit its rows exactly: use over {dimension} main rows.")
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((states, dimension))
    explicit, moments = rng.standard_normal((tasks.shape[1], 1, dimension)), np.zeros((2, 1, 1))
    yield features, {"step": 0, **truth.measure(features), "gradient_norm": np.nan}
    for step in range(1, steps + 1):
        rate = lr * (1 - (step - 1) / steps) if lr_decay else lr
        column, main = rng.integers(tasks.shape[1]), rng.integers(states, size=estimator.main_rows)
        task = tasks[:, column]
        with np.errstate(over="ignore", invalid="ignore"):
            if estimator.method == "explicit":
                weights, rows = explicit[column].copy(), features[main]
                explicit[column] -= rate * (rows @ weights[0] - task[main]) @ rows
            else:
                weights = estimator.weights(features, task, main, rng)
            direction = gradient = estimator.gradient(features, task, main, weights)
            if adam:
                moments = _ADAM_DECAYS * moments + (1 - _ADAM_DECAYS) * [gradient, gradient**2]
                mean, square = moments / (1 - _ADAM_DECAYS**step)
                direction = mean / (np.sqrt(square) + _ADAM_EPS)
            features = features - rate * direction
            if not np.isfinite(np.vdot(features, features) * estimator.inverse_rows):
                raise NonFiniteError(
                    f"The features of {estimator.method} overflowed at step {step:,}. Lower the lr."
                )
        if step % interval == 0 or step == steps:
            size = float(np.hypot.reduce(gradient.ravel()))
            yield features, {"step": step, **truth.measure(features), "gradient_norm": size}
