"""Tianshou's import path for `mylib.net.common`."""

from mylib.net.common import MLP, ActorCritic, Net, Recurrent

__all__ = ["MLP", "ActorCritic", "Net", "Recurrent"]
