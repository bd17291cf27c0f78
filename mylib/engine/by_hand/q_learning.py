"""DQN's loss and its gradient for a plain `Net` on the CPU, found without autograd."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.overrides import first_override
from mylib.core.torch_internals import has_hooks
from mylib.data.transitions import Transitions
from mylib.engine.by_hand.layers import Dense, activations, backpropagate, parts_of
from mylib.engine.plans import QLearningForm
from mylib.net.layers.heads import dueling
from mylib.optim import Loss, Objective, Report
from mylib.optim.step import Stepper, step_if_finite


def networks_of(policy: nn.Module, form: Any) -> list[list[Dense]] | None:
    """The trunk and any heads, unless anything asks for more than the usual loss."""
    if not isinstance(form, QLearningForm) or has_hooks(policy):
        return None
    return None if first_override(policy, form.written_for) else parts_of(form.model)


def suits(t: Transitions) -> bool:
    """Whether the rows are unweighted arrays."""
    if not (isinstance(t.obs, np.ndarray) and isinstance(t.act, np.ndarray) and t.weight is None):
        return False
    return isinstance(t.returns, Tensor) and t.returns.is_cpu and not t.returns.requires_grad


@torch.no_grad()
def step(
    objective: Objective, parts: list[list[Dense]], t: Transitions, stepper: Stepper
) -> tuple[Loss, Report]:
    stepper.clear(objective.optim)
    (trunk, *heads), count, huber = parts, len(t.obs), objective.form.huber
    hidden = activations(trunk, torch.as_tensor(t.obs.reshape(count, -1), dtype=torch.float32))
    outputs = [activations(head, hidden[-1]) for head in heads]
    q = (dueling(*(output[-1] for output in outputs)) if heads else hidden[-1]).numpy()

    taken = np.arange(count), t.act.reshape(count).astype(int, copy=False)
    if taken[1].min() < 0:  # NumPy would count it from the end
        raise IndexError(f"action {taken[1].min()} is not among the network's {q.shape[1]}")
    error = q[taken] - t.returns.numpy().reshape(count)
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
    report = step_if_finite(objective, {objective.name: loss / count}, t, stepper)
    return Loss(loss / count, priority=torch.from_numpy(-error)), report
