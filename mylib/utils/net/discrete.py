"""Tianshou's import path for `mylib.net.discrete`."""

from mylib.net.discrete import Actor, Critic

__all__ = ["Actor", "Critic"]
