"""Tianshou's import path for `mylib.net.continuous`."""

from mylib.net.continuous import *  # noqa: F403
from mylib.net.continuous import __all__ as __all__
