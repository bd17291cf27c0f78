"""The one file that touches torch's private names. Each use is for speed, or has no public form."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import _has_any_global_hook
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

scale_each, norm_of_each = torch._foreach_mul_, torch._foreach_norm
gradient_hooks_of = attrgetter("_backward_hooks", "_post_accumulate_grad_hooks")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def has_hooks(module: nn.Module) -> bool:
    """Whether calling it does anything but its class's `forward`."""
    return bool(
        "forward" in vars(module)
        or module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _has_any_global_hook()
    )


def hook_tables(subject: nn.Module | Optimizer | None) -> list[dict[int, Any]]:
    """Where its hooks are kept or, given None, those of all modules."""
    if isinstance(subject, Optimizer):
        own: list[Any] = [subject._optimizer_step_pre_hooks, subject._optimizer_step_post_hooks]
        return [*own, _global_optimizer_pre_hooks, _global_optimizer_post_hooks]
    if subject is None:
        return [getattr(torch.nn.modules.module, f"_global{name}") for name in _HOOKS]
    return [getattr(subject, name) for name in _HOOKS]


def has_own_step(optim: Optimizer) -> bool:
    """Whether anything but a scheduler of the learning rate has replaced its `step`."""
    step = vars(optim).get("step")
    is_schedulers = getattr(step, "__globals__", None) is vars(torch.optim.lr_scheduler)
    return step is not None and not (is_schedulers and step.__wrapped__ is type(optim).step)


def note_step(optim: Optimizer) -> None:
    """Tell its scheduler that it steps, which would warn otherwise."""
    optim._opt_called = True  # type: ignore[attr-defined]


def children_of(module: nn.Module) -> dict[str, Any]:
    """By name. Unlike `named_children`, it costs nothing, and lists a shared one each time."""
    return module._modules


def weight_holders(module: nn.Module) -> dict[str, Any]:
    """The attributes that hold its children, parameters and buffers."""
    return {name: vars(module)[name] for name in ("_modules", "_parameters", "_buffers")}


def modules_in(roots: Iterable[nn.Module | None]) -> list[nn.Module]:
    """What `modules()` gives for each, perhaps with repeats, in a fifth of the time."""
    found = [root for root in roots if root is not None]
    for module in found:
        found += [child for child in module._modules.values() if child is not None]
    return found


def device_of(module: nn.Module) -> torch.device:
    """That of its first parameter, or else the CPU."""
    return _first_device(module) or torch.device("cpu")


def _first_device(module: nn.Module | None) -> torch.device | None:
    if module is None:
        return None
    for weight in module._parameters.values():
        if weight is not None:
            return weight.device
    return next(filter(None, map(_first_device, module._modules.values())), None)


def map_tensors(function: Callable[[Tensor], Any], nested: Any) -> Any:
    """Over dicts and tuples, in the form in which `torch.export` sees them."""
    return torch.utils._pytree.tree_map(function, nested)


def metadata_of(weights: object) -> dict[str, Any]:
    """What a state dict carries beside its tensors, which is saved and loaded with them."""
    return getattr(weights, "_metadata", {})
