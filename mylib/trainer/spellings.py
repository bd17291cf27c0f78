"""Keywords from older versions of Tianshou's trainers."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Init = TypeVar("_Init", bound=Callable[..., None])

_USE_LOGGER = "use logger=TensorboardLogger(writer)"
_REMOVED = {
    "writer": _USE_LOGGER,
    "log_interval": _USE_LOGGER,
    "collect_per_step": (
        "use step_per_collect and update_per_step, and note that step_per_epoch now counts env "
        "steps, where Tianshou 0.3 counted updates"
    ),
}


def _modernized(kwargs: dict[str, Any]) -> dict[str, Any]:
    for name, remedy in _REMOVED.items():
        if name in kwargs:
            raise TypeError(f"{name}= is no longer accepted: {remedy}")
    if "save_fn" not in kwargs:
        return kwargs
    kwargs = dict(kwargs)
    if (save_fn := kwargs.pop("save_fn")) is not None:
        if kwargs.get("save_best_fn"):
            raise TypeError("save_fn is the old name of save_best_fn; give only one")
        warnings.warn("save_fn is now save_best_fn.", DeprecationWarning, stacklevel=3)
        kwargs["save_best_fn"] = save_fn
    return kwargs


def accepts_older_keywords(init: _Init) -> _Init:
    """Decorates a trainer's `__init__`, so that the remedy comes before "missing argument"."""

    @functools.wraps(init)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        init(*args, **_modernized(kwargs))

    return cast(_Init, wrapper)
