"""One optimiser step that cannot spoil the weights."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mylib.core.devices import sent
from mylib.core.errors import NonFiniteError
from mylib.data import Batch, tree
from mylib.net import adam

#: Gives the values of a step's losses, or raises if they were not finite. On a GPU it waits for
#: the step, so call it once all of an update's work is queued.
Report = Callable[[], dict[str, float]]


def weighted_mean(losses: Tensor, batch: Batch) -> Tensor:
    """losses [B], by the importance weights of a batch that has them."""
    if "weight" in batch:
        losses = losses * sent(batch.weight, losses.device, losses.dtype)
    return losses.mean()


def descend(
    optim: torch.optim.Optimizer,
    losses: dict[str, Tensor],
    batch: Batch,
    own_only: bool = False,
    max_norm: float | None = None,
    each_group: bool = False,
) -> Report:
    """Step down the first of `losses`, unless it or its gradient is not finite.

    `own_only` skips the gradients of weights that `optim` does not hold. `max_norm` bounds the
    length of the whole gradient or, with `each_group`, of each of the optimiser's groups' own.
    """
    clear_gradients(optim)
    own = [weight for weight in _weights(optim) if weight.requires_grad] if own_only else None
    next(iter(losses.values())).backward(inputs=own)
    return step_if_finite(optim, losses, batch, max_norm, each_group)


def clear_gradients(optim: torch.optim.Optimizer) -> None:
    if not adam.is_fused(optim) or adam.is_watched(optim):
        return optim.zero_grad()
    for weight in _weights(optim):  # the same, without its profiler
        weight.grad = None


def step_if_finite(
    optim: torch.optim.Optimizer,
    losses: dict[str, Any],
    batch: Batch,
    max_norm: float | None = None,
    each_group: bool = False,
) -> Report:
    """The rest of `descend`, once the gradients are in place. Losses may be NumPy's numbers."""
    adam.fuse_if_left_open(optim)
    adam.align(optim)
    loss = next(iter(losses.values()))
    parts = [group["params"] for group in optim.param_groups] if each_group else [_weights(optim)]
    gradients = [[w.grad for w in part if w.grad is not None] for part in parts]
    # A norm or a sum is finite only if every term is, and a sum is the cheapest pass over them.
    if max_norm:
        terms = [*losses.values(), *(_clip(part, max_norm) for part in gradients if part)]
    else:
        terms = [*losses.values(), *(one.sum() for part in gradients for one in part)]
    if not isinstance(loss, Tensor) or loss.is_cpu:
        numbers = [term.item() for term in terms]
    else:
        checked = torch.stack([term.detach().to(loss) for term in terms])
        # Reading them first would leave a GPU idle. Other devices' kernels may ignore the flag.
        if adam.is_fused(optim) and (loss.is_cuda or loss.is_meta):
            adam.step_unless(optim, ~checked.isfinite().all())
            names = list(losses)  # and not the tensors, whose memory a CUDA graph must reuse
            return lambda: finite_values(names, checked.tolist(), batch)
        numbers = checked.tolist()
    values = finite_values(losses, numbers, batch)
    adam.step(optim)
    return lambda: values


def _clip(gradients: list[Tensor], max_norm: float) -> Tensor:
    """`clip_grad_norm_`, whose sorting by device takes longer than a small net's sums."""
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    if not (norm.is_cpu and norm.item() <= max_norm):
        torch._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp_(max=1))
    return norm


def finite_values(names: Iterable[str], numbers: list[float], batch: Batch) -> dict[str, float]:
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
    if set(spoiled) - {"returns", "next_probs", "adv", "v_s", "logp_old"}:
        return f"The batch has non-finite values in: {', '.join(spoiled)}."
    return "Check the network and the rewards, or lower the learning rate."
