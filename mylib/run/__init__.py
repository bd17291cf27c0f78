"""What training scripts share: settings, and a `Run` that owns everything around the training."""

from mylib.run.parsing import parse_settings
from mylib.run.run import Run
from mylib.run.settings import (
    Fraction,
    GymSettings,
    NonNegative,
    OfflineSettings,
    Positive,
    RunSettings,
)

__all__ = [
    "Fraction",
    "GymSettings",
    "NonNegative",
    "OfflineSettings",
    "Positive",
    "Run",
    "RunSettings",
    "parse_settings",
]
