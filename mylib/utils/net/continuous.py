"""Tianshou's import path for `mylib.net.continuous`."""

from mylib.net.continuous import Actor, ActorProb, Critic

__all__ = ["Actor", "ActorProb", "Critic"]
