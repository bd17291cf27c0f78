"""Tianshou's import paths, re-exported."""

from mylib.core import MovAvg, MultipleLRSchedulers, RunningMeanStd
from mylib.logger import BaseLogger, BasicLogger, LazyLogger, TensorboardLogger, WandbLogger
from mylib.utils import net  # noqa: F401  # for `mylib.utils.net.common` after one import
from mylib.utils.stand_ins import DummyTqdm, deprecation, tqdm_config

__all__ = [
    "BaseLogger",
    "BasicLogger",
    "DummyTqdm",
    "LazyLogger",
    "MovAvg",
    "MultipleLRSchedulers",
    "RunningMeanStd",
    "TensorboardLogger",
    "WandbLogger",
    "deprecation",
    "tqdm_config",
]
