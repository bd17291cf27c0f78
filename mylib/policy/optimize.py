"""One optimiser step that cannot spoil the weights."""

import math

import numpy as np
import torch
from torch import Tensor

from mylib.core.errors import NonFiniteError
from mylib.data import Batch, tree

_ADAMS = (torch.optim.Adam, torch.optim.AdamW)


def descend(
    optim: torch.optim.Optimizer, losses: dict[str, Tensor], batch: Batch
) -> dict[str, float]:
    """Step down `losses["loss"]`, unless it or its gradient is not finite. Returns the values."""
    loss = losses["loss"]
    _fuse_if_left_open(optim)
    optim.zero_grad()
    loss.backward()
    grads = [p.grad for group in optim.param_groups for p in group["params"] if p.grad is not None]
    # A sum is finite only if every term is, and it is the cheapest pass over them.
    terms = [*losses.values(), *(grad.sum() for grad in grads)]
    checked = torch.stack([term.detach().to(loss) for term in terms])
    # Reading them now would leave a GPU idle while its step was queued.
    if steps_blindly := not loss.is_cpu and _is_fused_adam(optim):
        _step_unless(optim, ~checked.isfinite().all())
    numbers = checked.tolist()
    values = dict(zip(losses, numbers))
    if not all(map(math.isfinite, numbers)):
        value = values["loss"]
        what = "The loss's gradient" if math.isfinite(value) else f"The loss ({value})"
        raise NonFiniteError(
            f"{what} is not finite; the weights were left as they were. {_likely_cause(batch)}"
        )
    if not steps_blindly:
        optim.step()
    return values


def _is_fused_adam(optim: torch.optim.Optimizer) -> bool:
    return type(optim) in _ADAMS and all(group["fused"] for group in optim.param_groups)


def _step_unless(optim: torch.optim.Optimizer, spoiled: Tensor) -> None:
    """Fused Adam skips its step on this flag, which is there for mixed precision."""
    vars(optim)["found_inf"] = spoiled.float()
    try:
        optim.step()
    finally:
        del vars(optim)["found_inf"]


def _fuse_if_left_open(optim: torch.optim.Optimizer) -> None:
    """Before Adam's first step, choose its fused form: the same sums, in one pass over memory."""
    if type(optim) not in _ADAMS or optim.state:
        return
    for group in optim.param_groups:
        is_open = group["fused"] is None and group["foreach"] is None
        is_plain = not (group["differentiable"] or group["capturable"])
        if is_open and is_plain and all(map(_can_be_fused, group["params"])):
            group["fused"] = True


def _can_be_fused(weight: Tensor) -> bool:
    # The kernel walks memory, so it needs the weight, its gradient and its moments laid out alike.
    dense = weight.stride() == torch.empty_like(weight, device="meta").stride()
    return weight.is_floating_point() and (weight.is_cpu or weight.is_cuda) and dense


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
