"""Algorithms. A policy chooses actions in `forward` and improves itself in `learn`."""

from mylib.policy.base import BasePolicy
from mylib.policy.offline.bcq import DiscreteBCQPolicy
from mylib.policy.offline.cql import DiscreteCQLPolicy
from mylib.policy.offline.crr import DiscreteCRRPolicy
from mylib.policy.offline.imitation import ImitationPolicy
from mylib.policy.value.dqn import DQNPolicy
from mylib.policy.value.qrdqn import QRDQNPolicy

__all__ = [
    "BasePolicy",
    "DQNPolicy",
    "DiscreteBCQPolicy",
    "DiscreteCQLPolicy",
    "DiscreteCRRPolicy",
    "ImitationPolicy",
    "QRDQNPolicy",
]
