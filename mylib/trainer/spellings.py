"""The keywords of Tianshou's trainers, where ours differ."""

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
# fmt: off
_BASE_DEFAULTS: dict[str, Any] = dict(
    train_collector=None, test_collector=None, buffer=None, step_per_epoch=None,
    repeat_per_collect=None, episode_per_test=None, update_per_step=1, update_per_epoch=None,
    step_per_collect=None, episode_per_collect=None, train_fn=None, test_fn=None, stop_fn=None,
    save_best_fn=None, save_checkpoint_fn=None, resume_from_log=False, reward_metric=None,
    logger=None, verbose=True, show_progress=True, test_in_train=True, save_fn=None,
)
# fmt: on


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


def base_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Those of Tianshou's `BaseTrainer` that follow `batch_size`, by name."""
    if unknown := kwargs.keys() - _BASE_DEFAULTS.keys():
        raise TypeError(f"BaseTrainer takes no {min(unknown)}=")
    given = _BASE_DEFAULTS | dict(zip(_BASE_DEFAULTS, args)) | kwargs
    given["save_best_fn"] = given.pop("save_fn") or given["save_best_fn"]
    given["step_per_epoch"] = given["step_per_epoch"] or given["update_per_epoch"]
    return given
