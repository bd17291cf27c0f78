"""One optimiser step that cannot spoil the weights."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from mylib.core.errors import NonFiniteError
from mylib.data import Batch, tree
from mylib.policy import adam
from mylib.policy.staging import sent

#: Gives the values of a step's losses, or raises if they were not finite. On a GPU it waits for
#: the step, so call it once all of an update's work is queued.
Report = Callable[[], dict[str, float]]


def weighted_mean(losses: Tensor, batch: Batch) -> Tensor:
    """losses [B], by the importance weights of a batch that has them."""
    if "weight" in batch:
        losses = losses * sent(batch.weight, losses.device, losses.dtype)
    return losses.mean()


def descend(
    optim: torch.optim.Optimizer, losses: dict[str, Tensor], batch: Batch, own_only: bool = False
) -> Report:
    """Step down the first of `losses`, unless it or its gradient is not finite.

    `own_only` skips the gradients of weights that `optim` does not hold.
    """
    clear_gradients(optim)
    own = [weight for weight in _weights(optim) if weight.requires_grad] if own_only else None
    next(iter(losses.values())).backward(inputs=own)
    return step_if_finite(optim, losses, batch)


def clear_gradients(optim: torch.optim.Optimizer) -> None:
    if not adam.is_fused(optim) or "zero_grad" in vars(optim):
        return optim.zero_grad()
    for weight in _weights(optim):  # the same, without its profiler
        weight.grad = None


def step_if_finite(optim: torch.optim.Optimizer, losses: dict[str, Tensor], batch: Batch) -> Report:
    """The rest of `descend`, once the gradients are in place."""
    adam.fuse_if_left_open(optim)
    loss = next(iter(losses.values()))
    # A sum is finite only if every term is, and it is the cheapest pass over them.
    terms = [*losses.values(), *(w.grad.sum() for w in _weights(optim) if w.grad is not None)]
    if loss.is_cpu:
        numbers = [term.item() for term in terms]
    else:
        checked = torch.stack([term.detach().to(loss) for term in terms])
        if adam.is_fused(optim):  # reading them first would leave a GPU idle
            adam.step_unless(optim, ~checked.isfinite().all())
            return lambda: _finite_values(losses, checked.tolist(), batch)
        numbers = checked.tolist()
    values = _finite_values(losses, numbers, batch)
    adam.step(optim)
    return lambda: values


def _finite_values(names: Iterable[str], numbers: list[float], batch: Batch) -> dict[str, float]:
    if not all(map(math.isfinite, numbers)):
        what = "The loss's gradient" if math.isfinite(numbers[0]) else f"The loss ({numbers[0]})"
        raise NonFiniteError(
            f"{what} is not finite; the weights were left as they were. {_likely_cause(batch)}"
        )
    return dict(zip(names, numbers))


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
    if set(spoiled) - {"returns", "next_probs"}:
        return f"The batch has non-finite values in: {', '.join(spoiled)}."
    return "Check the network and the rewards, or lower the learning rate."
