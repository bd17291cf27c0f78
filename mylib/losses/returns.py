"""Discounted returns."""

import numpy as np
import torch
from torch import Tensor

from mylib.core.devices import sent


def nstep_terms(
    rewards: np.ndarray, steps: np.ndarray, terminated: np.ndarray, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """The two terms of the n-step target `reward + discount * value` (Sutton and Barto, ch. 7).

    Args:
        rewards: [B, n], or [B, n, K] for vector rewards. Only the first `steps` of a row count.
        steps: [B], the number of steps actually taken, from 1 to n.
        terminated: [B], whether the last of them ended the task. A time limit ends the episode
            too, but leaves the state its value, so it does not count here.
        gamma: the discount per step.

    Returns:
        The summed reward, [B] or [B, K], and the discount [B] of the value that follows.
    """
    delay = np.arange(rewards.shape[1])
    weights = np.where(delay < steps[:, None], float(gamma) ** delay, 0.0)
    return np.einsum("bn,bn...->b...", weights, rewards), float(gamma) ** steps * ~terminated


def gae(errors: np.ndarray, ends: np.ndarray, decay: float) -> np.ndarray:
    """Generalised advantage estimates (Schulman et al. 2016).

    Args:
        errors: [T], the one-step TD errors of consecutive rows.
        ends: [T], whether the following row belongs to another episode.
        decay: gamma * lambda.
    """
    advantages, following = [], 0.0
    for error, end in zip(errors[::-1].tolist(), ends[::-1].tolist()):
        following = error + (0.0 if end else decay * following)
        advantages.append(following)
    return np.array(advantages[::-1])


def bootstrapped(reward: np.ndarray, discount: np.ndarray, value: Tensor) -> Tensor:
    """`reward + discount * value`, given the `nstep_terms` and values [B, ...]: targets [B, K].

    Args:
        reward, discount: the summed rewards [B], and the factor [B] of the value after them.
        value: of the state after those rewards.
    """
    value = value.reshape(len(discount), -1)
    paid, kept = (
        sent(term.reshape(len(value), -1), value.device, value.dtype) for term in (reward, discount)
    )
    # Not a product alone: a terminal state may well be valued at infinity or NaN.
    return torch.where(kept > 0, paid + kept * value, paid)
