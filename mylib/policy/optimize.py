"""One optimiser step that cannot spoil the weights."""

import math

import numpy as np
import torch
from torch import Tensor

from mylib.core.errors import NonFiniteError
from mylib.data import Batch, tree
from mylib.policy import adam


def descend(
    optim: torch.optim.Optimizer, losses: dict[str, Tensor], batch: Batch
) -> dict[str, float]:
    """Step down `losses["loss"]`, unless it or its gradient is not finite. Returns the values."""
    clear_gradients(optim)
    losses["loss"].backward()
    return step_if_finite(optim, losses, batch)


def clear_gradients(optim: torch.optim.Optimizer) -> None:
    if not adam.is_fused(optim) or "zero_grad" in vars(optim):
        return optim.zero_grad()
    for weight in _weights(optim):  # the same, without its profiler
        weight.grad = None


def step_if_finite(
    optim: torch.optim.Optimizer, losses: dict[str, Tensor], batch: Batch
) -> dict[str, float]:
    """The rest of `descend`, once the gradients are in place."""
    adam.fuse_if_left_open(optim)
    loss, is_fused = losses["loss"], adam.is_fused(optim)
    # A sum is finite only if every term is, and it is the cheapest pass over them.
    terms = [*losses.values(), *(w.grad.sum() for w in _weights(optim) if w.grad is not None)]
    if loss.is_cpu:
        numbers = [term.item() for term in terms]
    else:
        checked = torch.stack([term.detach().to(loss) for term in terms])
        if is_fused:  # reading them first would leave a GPU idle while its step was queued
            adam.step_unless(optim, ~checked.isfinite().all())
        numbers = checked.tolist()
    values = dict(zip(losses, numbers))
    if not all(map(math.isfinite, numbers)):
        value = values["loss"]
        what = "The loss's gradient" if math.isfinite(value) else f"The loss ({value})"
        raise NonFiniteError(
            f"{what} is not finite; the weights were left as they were. {_likely_cause(batch)}"
        )
    if loss.is_cpu or not is_fused:
        adam.step(optim)
    return values


def _weights(optim: torch.optim.Optimizer) -> list[Tensor]:
    return [weight for group in optim.param_groups for weight in group["params"]]


def _likely_cause(batch: Batch) -> str:
    spoiled = [
        ".".join(path)
        for path, leaf in tree.leaves(batch)
        if path[0] not in ("info", "weight")
        and (array := tree.as_array(leaf)).dtype.kind == "f"
        and not np.isfinite(array).all()
    ]
    if spoiled and spoiled != ["returns"]:
        return f"The batch has non-finite values in: {', '.join(spoiled)}."
    return "Check the network and the rewards, or lower the learning rate."
