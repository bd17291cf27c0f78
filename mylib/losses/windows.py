"""Targets for windows of consecutive steps (Kapturowski et al. 2019)."""

import torch
from torch import Tensor

_SLOPE = 1e-3


def rescale(value: Tensor) -> Tensor:
    """h(x) = sign(x) (√(|x| + 1) − 1) + 0.001 x, which tames large returns (Pohlen et al. 2018).

    Args:
        value: x, of any shape.
    """
    return value.sign() * ((value.abs() + 1).sqrt() - 1) + _SLOPE * value


def unscale(value: Tensor) -> Tensor:
    """The inverse of `rescale`, in a form that subtracts no nearly equal numbers in the root.

    Args:
        value: a rescaled value, of any shape.
    """
    term = value.abs() + 1 + _SLOPE
    root = 2 * term / ((1 + 4 * _SLOPE * term).sqrt() + 1)
    return value.sign() * (root.square() - 1)


def window_returns(
    rew: Tensor, next_value: Tensor, done: Tensor, gamma: float, n_step: int
) -> Tensor:
    """N-step returns [B, T - n + 1], none of which passes an episode's end.

    Args:
        rew, done: [B, T].
        next_value: [B, T], of each step's next observation, and 0 if it is terminal.
    """
    returns = one_step = rew + gamma * next_value
    for taken in range(1, n_step):
        longer = rew[:, :-taken] + gamma * returns[:, 1:]
        returns = torch.where(done[:, :-taken], one_step[:, :-taken], longer)
    return returns
