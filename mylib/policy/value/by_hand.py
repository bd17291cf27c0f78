"""DQN's loss and its gradient for a plain `Net` on the CPU, found without autograd."""

import numpy as np
import torch
from torch import Tensor

from mylib.data import Batch
from mylib.net.dense import Dense, activations, backpropagate
from mylib.net.heads import dueling


def suits(batch: Batch) -> bool:
    """Whether nothing asks for more than the unweighted loss on arrays, in float32."""
    returns = batch.returns
    return (
        isinstance(batch.obs, np.ndarray)
        and isinstance(batch.act, np.ndarray)
        and "weight" not in batch
        and isinstance(returns, Tensor)
        and returns.is_cpu
        and not returns.requires_grad
        and not torch.is_autocast_enabled("cpu")
    )


@torch.no_grad()
def backward(parts: list[list[Dense]], batch: Batch, huber: bool) -> np.floating:
    """Add the mean loss's gradient to each `grad`, set `batch.weight`, and return the loss."""
    (trunk, *heads), count = parts, len(batch.obs)
    hidden = activations(trunk, torch.as_tensor(batch.obs.reshape(count, -1), dtype=torch.float32))
    outputs = [activations(head, hidden[-1]) for head in heads]
    q = (dueling(*(output[-1] for output in outputs)) if heads else hidden[-1]).numpy()

    taken = np.arange(count), batch.act.reshape(count).astype(int, copy=False)
    if taken[1].min() < 0:  # NumPy would count it from the end
        raise IndexError(f"action {taken[1].min()} is not among the network's {q.shape[1]}")
    error = q[taken] - batch.returns.numpy().reshape(count)
    slope = np.minimum(np.maximum(error, -1), 1) if huber else 2 * error
    loss = slope.dot(error - slope / 2) if huber else error.dot(error)
    slopes = np.zeros_like(q)
    slopes[taken] = slope / count

    gradient = torch.from_numpy(slopes)
    if heads:
        shares = gradient.sum(1, keepdim=True), gradient - gradient.mean(1, keepdim=True)
        value, advantage = (
            backpropagate(head, output, share).mm(head[0].weight)
            for head, output, share in zip(heads, outputs, shares)
        )
        gradient = value + advantage
    backpropagate(trunk, hidden, gradient)
    batch.weight = torch.from_numpy(-error)
    return loss / count
