"""Telling whether a user has replaced a method, so that a fast path can step aside."""

from typing import Any

from torch.nn.modules.module import _has_any_global_hook


def is_stock(instance: Any, *methods: str) -> bool:
    """Whether each method is still the library's own, on the class and on the instance."""
    own = vars(instance)
    for name in methods:
        # Not `__module__`, which `functools.wraps` copies to a replacement.
        home = getattr(getattr(type(instance), name), "__globals__", {})
        if name in own or not home.get("__name__", "").startswith("mylib."):
            return False
    return True


def has_hooks(module: Any) -> bool:
    """Whether calling a torch module does anything but its class's `forward`."""
    return bool(
        "forward" in vars(module)
        or module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _has_any_global_hook()
    )
