"""Stepping torch's Adam in its fused form, with as little around the kernel as can be."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from mylib.core.overrides import is_from

_ONE = torch.ones((), dtype=torch.float32)  # a number would become a new tensor for each weight


def fuse_if_left_open(optim: Optimizer) -> None:
    """Before Adam's first step, choose its fused form: the same sums, in one pass over memory."""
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


def step(optim: Optimizer) -> None:
    """`optim.step()`, whose bookkeeping takes longer than the kernel does on a small network."""
    (bound_step(optim) or optim.step)()


def bound_step(optim: Optimizer) -> Callable[[], None] | None:
    """The kernel's calls on today's settings and gradient tensors, if they are all a step does."""
    if not is_fused(optim) or is_watched(optim) or not all(map(_is_usual, optim.param_groups)):
        return None
    states = [[optim.state[weight] for weight in group["params"]] for group in optim.param_groups]
    if not all(map(all, states)):  # its first step makes them
        return None
    steps = [[one["step"] for one in state] for state in states]
    kernels = [
        partial(
            torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_,
            [weight.data for weight in group["params"]],
            [weight.grad for weight in group["params"]],
            [one["exp_avg"] for one in state],
            [one["exp_avg_sq"] for one in state],
            [],
            counts,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            **{key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")},
        )
        for group, state, counts in zip(optim.param_groups, states, steps)
    ]

    def run() -> None:
        for kernel, counts in zip(kernels, steps):
            torch._foreach_add_(counts, _ONE, alpha=1)
            kernel()

    return run


def _is_usual(group: dict[str, Any]) -> bool:
    weights = group["params"]
    return (
        bool(weights)
        and not group["amsgrad"]
        and all(isinstance(number, float) for number in (group["lr"], *group["betas"]))
        and all(w.grad is not None and w.is_cpu and w.dtype == torch.float32 for w in weights)
    )


def is_watched(optim: Optimizer) -> bool:
    """By a hook, a patch, or a scheduler, which wraps `step`."""
    return bool(
        not (is_from(optim.step, "torch") and is_from(optim.zero_grad, "torch"))
        or "step" in vars(optim)
        or optim._optimizer_step_pre_hooks
        or optim._optimizer_step_post_hooks
        or _global_optimizer_pre_hooks
        or _global_optimizer_post_hooks
    )


def _can_be_fused(weight: Tensor) -> bool:
    return weight.is_floating_point() and (weight.is_cpu or weight.is_cuda) and _is_dense(weight)


def _is_dense(weight: Tensor) -> bool:
    return weight.stride() == torch.empty_like(weight, device="meta").stride()
