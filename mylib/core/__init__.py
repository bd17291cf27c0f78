"""Small parts that every other package uses. Importing this package does not import torch."""

from mylib.core.errors import MemoryLimitError, MylibError, NonFiniteError, UsageError, WorkerError
from mylib.core.schedule import LinearSchedule
from mylib.core.statistics import MovAvg

__all__ = [
    "LinearSchedule",
    "MemoryLimitError",
    "MovAvg",
    "MylibError",
    "NonFiniteError",
    "UsageError",
    "WorkerError",
]
