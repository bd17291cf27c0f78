"""Tianshou's import path for `mylib.net`."""

from mylib.utils.net import common, continuous, discrete

__all__ = ["common", "continuous", "discrete"]
