"""Tianshou's import path for `mylib.net.discrete`."""

from mylib.net.discrete import *  # noqa: F403
from mylib.net.discrete import __all__ as __all__
