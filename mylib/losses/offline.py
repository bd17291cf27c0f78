"""Terms that keep a policy near the actions in its data."""

import torch
from torch import Tensor


def cql_gap(q: Tensor, act: Tensor) -> Tensor:
    """Kumar et al. 2020: log Σ_a exp Q(s, a) − Q(s, act). q [B, A], act [B] -> [B].

    Args:
        q: every action's value.
        act: the data's actions.
    """
    return torch.nn.functional.cross_entropy(q, act, reduction="none")


def crr_weight(advantage: Tensor, mode: str, beta: float, upper_bound: float) -> Tensor:
    """Wang et al. 2020: how much to imitate each action. advantage [B] -> [B], with no gradient.

    Args:
        advantage: of the data's actions.
        beta: the temperature of the exponential.
        mode: "exp" for exp(advantage / beta) up to `upper_bound`, "binary" for whether the
            advantage is positive, or "all" for 1.
    """
    advantage = advantage.detach()
    if mode == "exp":
        return (advantage / beta).exp().clamp(max=upper_bound)
    return (advantage > 0).to(advantage) if mode == "binary" else torch.ones_like(advantage)


def expectile_error(error: Tensor, expectile: float) -> Tensor:
    """Kostrikov et al. 2022: a squared error [B] that weighs shortfalls by `expectile`.

    `error` is the target less the estimate. Above 0.5, the least loss lies above the targets' mean.
    """
    return torch.where(error > 0, expectile, 1 - expectile) * error.square()
