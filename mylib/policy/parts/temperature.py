"""The weight of entropy in a soft actor-critic (Haarnoja et al. 2018)."""

import math

from torch import Tensor
from torch.optim import Optimizer

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.data.transitions import Transitions
from mylib.optim import Loss, Objective

#: A fixed value or, to learn it, a target entropy, a tensor of log alpha and its optimiser.
Alpha = float | tuple[float, Tensor, Optimizer]


class Temperature:
    def __init__(self, alpha: Alpha) -> None:
        self.is_learned = isinstance(alpha, tuple)
        self.log_alpha: Tensor | None = None
        self.optim: Optimizer | None = None
        if not isinstance(alpha, tuple):
            self._fixed: float | Tensor = alpha
            return
        self.target_entropy, self.log_alpha, self.optim = float(alpha[0]), alpha[1], alpha[2]
        if self.log_alpha.numel() != 1 or not self.log_alpha.requires_grad:
            raise UsageError("log alpha must be a tensor of one number that requires a gradient")

    @property
    def alpha(self) -> float | Tensor:
        return self._fixed if self.log_alpha is None else self.log_alpha.detach().exp()

    @alpha.setter
    def alpha(self, alpha: float | Tensor) -> None:
        self._fixed = alpha

    def times(self, log_prob: Tensor) -> Tensor:
        alpha = self.alpha
        return (sent(alpha, log_prob.device) if isinstance(alpha, Tensor) else alpha) * log_prob

    def objectives(self) -> list[Objective]:
        """An earlier objective must pass on the `log_prob` of the actor's actions."""
        return [] if self.optim is None else [Objective("loss/alpha", self._loss, self.optim)]

    def figures(self) -> dict[str, float]:
        if self.log_alpha is None:
            return {}
        return {"alpha": math.exp(self.log_alpha.ravel().tolist()[0])}

    def _loss(self, t: Transitions) -> Loss:
        assert self.log_alpha is not None
        shortfall = (t.extras["log_prob"].mean() + self.target_entropy).to(self.log_alpha.device)
        return Loss(-(self.log_alpha * shortfall).sum())
