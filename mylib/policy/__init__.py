"""Algorithms. A policy chooses actions in `forward` and improves itself in `learn`."""

from mylib.policy.base import BasePolicy
from mylib.policy.continuous.ddpg import DDPGPolicy
from mylib.policy.continuous.sac import SACPolicy
from mylib.policy.continuous.td3 import TD3Policy
from mylib.policy.gradient.a2c import A2CPolicy
from mylib.policy.gradient.pg import PGPolicy
from mylib.policy.gradient.ppo import PPOPolicy
from mylib.policy.icm import ICMPolicy
from mylib.policy.imitation.cloning import ImitationPolicy
from mylib.policy.offline.bcq import DiscreteBCQPolicy
from mylib.policy.offline.continuous_bcq import BCQPolicy
from mylib.policy.offline.continuous_cql import CQLPolicy
from mylib.policy.offline.cql import DiscreteCQLPolicy
from mylib.policy.offline.crr import DiscreteCRRPolicy
from mylib.policy.offline.iql import DiscreteIQLPolicy, IQLPolicy
from mylib.policy.offline.td3_bc import TD3BCPolicy
from mylib.policy.random import RandomPolicy
from mylib.policy.value.c51 import C51Policy, RainbowPolicy
from mylib.policy.value.dqn import DQNPolicy
from mylib.policy.value.iqn import IQNPolicy
from mylib.policy.value.qrdqn import QRDQNPolicy
from mylib.policy.value.recurrent import RecurrentDQNPolicy

__all__ = [
    "A2CPolicy",
    "BCQPolicy",
    "BasePolicy",
    "C51Policy",
    "CQLPolicy",
    "DDPGPolicy",
    "DQNPolicy",
    "DiscreteBCQPolicy",
    "DiscreteCQLPolicy",
    "DiscreteCRRPolicy",
    "DiscreteIQLPolicy",
    "ICMPolicy",
    "IQLPolicy",
    "IQNPolicy",
    "ImitationPolicy",
    "PGPolicy",
    "PPOPolicy",
    "QRDQNPolicy",
    "RainbowPolicy",
    "RandomPolicy",
    "RecurrentDQNPolicy",
    "SACPolicy",
    "TD3BCPolicy",
    "TD3Policy",
]
