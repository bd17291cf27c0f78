"""Small parts that every other package uses. Importing this package does not import torch."""

from mylib.core.errors import (
    MemoryLimitError,
    MylibError,
    NonFiniteError,
    UsageError,
    WorkerError,
    WriteError,
)
from mylib.core.schedule import LinearSchedule, MultipleLRSchedulers
from mylib.core.statistics import MovAvg, RunningMeanStd

__all__ = [
    "LinearSchedule",
    "MemoryLimitError",
    "MovAvg",
    "MultipleLRSchedulers",
    "MylibError",
    "NonFiniteError",
    "RunningMeanStd",
    "UsageError",
    "WorkerError",
    "WriteError",
]
