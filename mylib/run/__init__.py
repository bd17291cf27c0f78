"""What training scripts share: settings, and a `Run` that owns everything around the training."""

from mylib.run.parsing import parse_settings
from mylib.run.run import Run
from mylib.run.settings import GymSettings, RunSettings

__all__ = ["GymSettings", "Run", "RunSettings", "parse_settings"]
