"""Algorithms. A policy chooses actions in `forward` and improves itself in `learn`."""

from mylib.policy.base import BasePolicy
from mylib.policy.continuous.crossq import CrossQPolicy
from mylib.policy.continuous.ddpg import DDPGPolicy
from mylib.policy.continuous.discrete_sac import DiscreteSACPolicy
from mylib.policy.continuous.redq import REDQPolicy
from mylib.policy.continuous.sac import SACPolicy
from mylib.policy.continuous.td3 import TD3Policy
from mylib.policy.continuous.tqc import TQCPolicy
from mylib.policy.gradient.a2c import A2CPolicy
from mylib.policy.gradient.npg import NPGPolicy
from mylib.policy.gradient.pg import PGPolicy
from mylib.policy.gradient.ppo import PPOPolicy
from mylib.policy.gradient.trpo import TRPOPolicy
from mylib.policy.icm import ICMPolicy
from mylib.policy.imitation.adversarial import GAILPolicy
from mylib.policy.imitation.cloning import ImitationPolicy
from mylib.policy.manager import MultiAgentPolicyManager
from mylib.policy.offline.bcq import DiscreteBCQPolicy
from mylib.policy.offline.continuous_bcq import BCQPolicy
from mylib.policy.offline.continuous_cql import CQLPolicy
from mylib.policy.offline.cql import DiscreteCQLPolicy
from mylib.policy.offline.crr import DiscreteCRRPolicy
from mylib.policy.offline.iql import DiscreteIQLPolicy, IQLPolicy
from mylib.policy.offline.td3_bc import TD3BCPolicy
from mylib.policy.posterior import PSRLPolicy
from mylib.policy.random import RandomPolicy
from mylib.policy.value.branching import BranchingDQNPolicy
from mylib.policy.value.c51 import C51Policy, RainbowPolicy
from mylib.policy.value.dqn import DQNPolicy
from mylib.policy.value.fqf import FQFPolicy
from mylib.policy.value.iqn import IQNPolicy
from mylib.policy.value.qrdqn import QRDQNPolicy
from mylib.policy.value.recurrent import RecurrentDQNPolicy

__all__ = [
    "A2CPolicy",
    "BCQPolicy",
    "BasePolicy",
    "BranchingDQNPolicy",
    "C51Policy",
    "CQLPolicy",
    "CrossQPolicy",
    "DDPGPolicy",
    "DQNPolicy",
    "DiscreteBCQPolicy",
    "DiscreteCQLPolicy",
    "DiscreteCRRPolicy",
    "DiscreteIQLPolicy",
    "DiscreteSACPolicy",
    "FQFPolicy",
    "GAILPolicy",
    "ICMPolicy",
    "IQLPolicy",
    "IQNPolicy",
    "ImitationPolicy",
    "MultiAgentPolicyManager",
    "NPGPolicy",
    "PGPolicy",
    "PPOPolicy",
    "PSRLPolicy",
    "QRDQNPolicy",
    "REDQPolicy",
    "RainbowPolicy",
    "RandomPolicy",
    "RecurrentDQNPolicy",
    "SACPolicy",
    "TD3BCPolicy",
    "TD3Policy",
    "TQCPolicy",
    "TRPOPolicy",
]
