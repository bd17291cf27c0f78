"""Telling whether a user has replaced a method, so that a fast path can step aside."""

from typing import Any


def is_stock(instance: Any, *methods: str) -> bool:
    """Whether each method is still the library's own, on the class and on the instance."""
    # Not `__module__`, which `functools.wraps` copies to a replacement.
    homes = (getattr(getattr(instance, name), "__globals__", {}) for name in methods)
    return vars(instance).keys().isdisjoint(methods) and all(
        home.get("__name__", "").startswith("mylib.") for home in homes
    )
