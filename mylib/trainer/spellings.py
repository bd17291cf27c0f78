"""Keywords from older versions of Tianshou's trainers."""

import functools
import warnings
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)

_USE_LOGGER = "use logger=TensorboardLogger(writer)"
_REMOVED = {
    "writer": _USE_LOGGER,
    "log_interval": _USE_LOGGER,
    "collect_per_step": (
        "use step_per_collect and update_per_step, and note that step_per_epoch now counts env "
        "steps, where Tianshou 0.3 counted updates"
    ),
}


def accepts_older_keywords(trainer: _Class) -> _Class:
    """Looks at them before the constructor does, so the remedy comes before "missing argument"."""
    init = vars(trainer)["__init__"]

    @functools.wraps(init)
    def modernizing(*args: Any, **kwargs: Any) -> None:
        for name, remedy in _REMOVED.items():
            if name in kwargs:
                raise TypeError(f"{name}= is no longer accepted: {remedy}")
        if (save_fn := kwargs.pop("save_fn", None)) is not None:
            if kwargs.get("save_best_fn"):
                raise TypeError("save_fn is the old name of save_best_fn; give only one")
            warnings.warn("save_fn is now save_best_fn.", DeprecationWarning, stacklevel=2)
            kwargs["save_best_fn"] = save_fn
        init(*args, **kwargs)

    trainer.__init__ = modernizing  # type: ignore[misc]
    return trainer
