"""Tianshou's import path for `mylib.net.common`."""

from mylib.net.common import *  # noqa: F403
from mylib.net.common import Layer as ModuleType  # noqa: F401
from mylib.net.common import __all__ as __all__
