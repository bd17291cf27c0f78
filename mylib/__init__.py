"""Deep reinforcement learning in PyTorch: a policy, a buffer, a collector and a trainer.

Import the parts from their packages, as in ``from mylib.data import Collector``.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mylib import paths
from mylib.version import __version__

if TYPE_CHECKING:
    from mylib.experiments.training import train
    from mylib.run import load_agent, save_agent

__all__ = ["__version__", "load_agent", "save_agent", "train"]

_HOMES = {"train": "experiments.training", "load_agent": "run", "save_agent": "run"}
_PACKAGES = ("data", "env", "evaluation", "exploration", "net", "policy", "trainer", "utils")

paths.install()


def __getattr__(name: str) -> Any:
    """They load torch, so each is imported when it is first used."""
    if name in _PACKAGES:
        return import_module(f"mylib.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'mylib' has no attribute {name!r}")
    return getattr(import_module(f"mylib.{_HOMES[name]}"), name)
