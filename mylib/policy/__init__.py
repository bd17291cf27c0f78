"""Algorithms. A policy chooses actions in `forward` and improves itself in `learn`."""

from mylib.policy.base import BasePolicy
from mylib.policy.value.dqn import DQNPolicy
from mylib.policy.value.qrdqn import QRDQNPolicy

__all__ = ["BasePolicy", "DQNPolicy", "QRDQNPolicy"]
