"""Torch's Adam in its fused form, which does the same sums in one pass over memory."""

import torch
from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer


def fuse_if_left_open(optim: Optimizer) -> None:
    """Before Adam's first step, choose that form, unless its user has chosen one."""
    if type(optim) not in (Adam, AdamW) or optim.state:
        return
    for group in optim.param_groups:
        is_open = group["fused"] is None and group["foreach"] is None
        is_plain = not (group["differentiable"] or group["capturable"])
        if is_open and is_plain and all(map(_can_be_fused, group["params"])):
            group["fused"] = True


def is_fused(optim: Optimizer) -> bool:
    return type(optim) in (Adam, AdamW) and all(group["fused"] for group in optim.param_groups)


def align(optim: Optimizer) -> None:
    """Lay gradients and moments out as their weights are now: the fused kernel walks memory."""
    for group in optim.param_groups:
        for weight in group["params"] if group.get("fused") else ():
            state, strides = optim.state.get(weight, {}), weight.stride()
            tensors = (weight.grad, state.get("exp_avg"))
            if all(one is None or one.stride() == strides for one in tensors):
                continue
            if not _is_dense(weight):
                group["fused"] = False
            if weight.grad is not None:
                weight.grad = torch.empty_like(weight).copy_(weight.grad)
            for key in state.keys() - {"step"}:
                state[key] = torch.empty_like(weight).copy_(state[key])


def step_unless(optim: Optimizer, spoiled: Tensor) -> None:
    """Fused Adam skips its step on this flag, which is there for mixed precision."""
    vars(optim)["found_inf"] = spoiled.float()
    try:
        optim.step()
    finally:
        del vars(optim)["found_inf"]


def _can_be_fused(weight: Tensor) -> bool:
    return weight.is_floating_point() and (weight.is_cpu or weight.is_cuda) and _is_dense(weight)


def _is_dense(weight: Tensor) -> bool:
    return weight.stride() == torch.empty_like(weight, device="meta").stride()
