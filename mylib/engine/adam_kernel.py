"""Calling fused Adam's kernel directly, as on a small network `step` costs more than it does."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.optim import Optimizer

from mylib.core.overrides import is_from
from mylib.core.torch_internals import add_to_each, fused_adam, fused_adamw, has_step_hooks
from mylib.optim.adam import is_fused
from mylib.optim.step import Stepper, weights_in

_ONE = torch.ones((), dtype=torch.float32)  # a number would become a new tensor for each weight


def understands(optim: Optimizer) -> bool:
    """Whether it is a fused Adam with no hook or patch, nor a scheduler, which wraps `step`."""
    if not is_fused(optim) or "step" in vars(optim) or has_step_hooks(optim):
        return False
    return is_from(optim.step, "torch") and is_from(optim.zero_grad, "torch")


def bound_step(optim: Optimizer) -> Callable[[], Any]:
    """`optim.step`, for as long as its settings and gradient tensors stay those of now."""
    if not understands(optim) or not all(map(_is_usual, optim.param_groups)):
        return optim.step
    states = [[optim.state[weight] for weight in group["params"]] for group in optim.param_groups]
    if not all(map(all, states)):  # its first step makes them
        return optim.step
    steps = [[one["step"] for one in state] for state in states]
    kernels = [
        partial(
            fused_adamw if group["decoupled_weight_decay"] else fused_adam,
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
            add_to_each(counts, _ONE, alpha=1)
            kernel()

    return run


def _clear(optim: Optimizer) -> None:
    if not understands(optim):
        return optim.zero_grad()
    for weight in weights_in(optim):  # the same, without its profiler
        weight.grad = None


def _is_usual(group: dict[str, Any]) -> bool:
    weights = group["params"]
    return (
        bool(weights)
        and not group["amsgrad"]
        and all(isinstance(number, float) for number in (group["lr"], *group["betas"]))
        and all(w.grad is not None and w.is_cpu and w.dtype == torch.float32 for w in weights)
    )


STEPPER = Stepper(clear=_clear, step=lambda optim: bound_step(optim)())
