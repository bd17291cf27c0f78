"""Tianshou's import paths, re-exported."""

from mylib.core import MovAvg, MultipleLRSchedulers, RunningMeanStd
from mylib.logger import BaseLogger, BasicLogger, LazyLogger, TensorboardLogger, WandbLogger

__all__ = [
    "BaseLogger",
    "BasicLogger",
    "LazyLogger",
    "MovAvg",
    "MultipleLRSchedulers",
    "RunningMeanStd",
    "TensorboardLogger",
    "WandbLogger",
]
