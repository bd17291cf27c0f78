"""Optimisers that torch lacks."""

from mylib.optim.soap import SOAP

__all__ = ["SOAP"]
