"""One optimiser step that cannot spoil the weights."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from mylib.core.errors import NonFiniteError
from mylib.core.torch_internals import norm_of_each, scale_each
from mylib.data import Batch, tree
from mylib.data.transitions import Transitions
from mylib.optim import adam
from mylib.optim.objective import Loss, Objective

#: Gives the values of a step's losses, or raises if they were not finite. On a GPU it waits for
#: the step, so call it once all of an update's work is queued.
Report = Callable[[], dict[str, float]]


def descend(optim: Optimizer, losses: dict[str, Tensor], batch: Batch) -> Report:
    """Step down the first of `losses`, which were found from `batch`, and log them all."""
    name, *others = losses
    loss = Loss(losses[name], figures={other: losses[other] for other in others})
    rows = Transitions(None, None, None, vars(batch))
    return step_down(Objective(name, lambda _: loss, optim), loss, rows)


def step_down(objective: Objective, loss: Loss, t: Transitions) -> Report:
    """One step, unless the loss or its gradient is not finite."""
    (optim := objective.optim).zero_grad()
    own = [one for one in _weights_in(optim) if one.requires_grad] if objective.own_only else None
    loss.value.backward(inputs=own)
    adam.fuse_if_left_open(optim)
    adam.align(optim)
    losses = objective.figures_of(loss)
    gradients = [[w.grad for w in part if w.grad is not None] for part in _clipped_parts(objective)]
    # A norm or a sum is finite only if every term is, and a sum is the cheapest pass over them.
    if max_norm := objective.max_norm:
        terms = [*losses.values(), *(_clip(part, max_norm) for part in gradients if part)]
    else:
        terms = [*losses.values(), *(one.sum() for part in gradients for one in part)]
    if loss.value.is_cpu:
        numbers = [term.item() for term in terms]
    else:
        checked = torch.stack([term.detach().to(loss.value) for term in terms])
        # Reading them first would leave a GPU idle. Other devices' kernels may ignore the flag.
        if adam.is_fused(optim) and (checked.is_cuda or checked.is_meta):
            adam.step_unless(optim, ~checked.isfinite().all())
            names = list(losses)  # and not the tensors, whose memory a CUDA graph must reuse
            return lambda: _finite_values(names, checked.tolist(), t)
        numbers = checked.tolist()
    values = _finite_values(losses, numbers, t)
    optim.step()
    return lambda: values


def _clipped_parts(objective: Objective) -> list[list[Tensor]]:
    """The weights whose gradients are clipped together."""
    if objective.each_group:
        return [group["params"] for group in objective.optim.param_groups]
    return [_weights_in(objective.optim)]


def _clip(gradients: list[Tensor], max_norm: float) -> Tensor:
    """`clip_grad_norm_`, whose sorting by device takes longer than a small net's sums."""
    norm = torch.linalg.vector_norm(torch.stack(norm_of_each(gradients)))
    if not (norm.is_cpu and norm.item() <= max_norm):
        scale_each(gradients, (max_norm / (norm + 1e-6)).clamp_(max=1))
    return norm


def not_finite(figures: Iterable[float], t: Transitions) -> NonFiniteError:
    """The error for a step that was not taken, given the figures of its loss."""
    loss = next((one for one in figures if not math.isfinite(one)), None)
    what = "The loss's gradient" if loss is None else f"The loss ({loss})"
    cause = _likely_cause(t)
    return NonFiniteError(f"{what} is not finite; the weights were left as they were. {cause}")


def _finite_values(names: Iterable[str], numbers: list[float], t: Transitions) -> dict[str, float]:
    figures = dict(zip(names, numbers))
    if not all(map(math.isfinite, numbers)):
        raise not_finite(figures.values(), t)
    return figures


def _weights_in(optim: Optimizer) -> list[Tensor]:
    return [weight for group in optim.param_groups for weight in group["params"]]


def _likely_cause(t: Transitions) -> str:
    spoiled = [
        ".".join(path)
        for path, leaf in tree.leaves(
            t.batch() if t.obs_next is None else t.batch(obs_next=t.obs_next)
        )
        if path[0] not in ("info", "weight")
        and (array := tree.as_array(leaf)).dtype.kind == "f"
        and not np.isfinite(array).all()
    ]
    if set(spoiled) - {"returns", "next_probs", "adv", "v_s", "logp_old"}:
        return f"The batch has non-finite values in: {', '.join(spoiled)}."
    return "Check the network and the rewards, or lower the learning rate."
