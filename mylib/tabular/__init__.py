"""Small worlds whose true values are known: MDPs, solvers, and estimators of their subspaces."""

from mylib.tabular.chain import MDPEnv, chain_mdp
from mylib.tabular.estimators import Estimator, learn_subspace
from mylib.tabular.grid_mdp import mdp_of
from mylib.tabular.mdp import MDP, Layout
from mylib.tabular.numbered_minigrid import NumberedMiniGrid
from mylib.tabular.pictures import draw_convergence, draw_features, heat_map
from mylib.tabular.random_mdps import random_mdp, sparse_random_mdp
from mylib.tabular.solvers import (
    Solution,
    epsilon_greedy,
    evaluate_policy,
    policy_iteration,
    value_iteration,
)
from mylib.tabular.subspace import PrincipalSubspace
from mylib.tabular.task_matrices import (
    random_policy_tasks,
    random_reward_tasks,
    successor_representation,
    synthetic_tasks,
)

__all__ = [
    "MDP",
    "Estimator",
    "Layout",
    "MDPEnv",
    "NumberedMiniGrid",
    "PrincipalSubspace",
    "Solution",
    "chain_mdp",
    "draw_convergence",
    "draw_features",
    "epsilon_greedy",
    "evaluate_policy",
    "heat_map",
    "learn_subspace",
    "mdp_of",
    "policy_iteration",
    "random_mdp",
    "random_policy_tasks",
    "random_reward_tasks",
    "sparse_random_mdp",
    "successor_representation",
    "synthetic_tasks",
    "value_iteration",
]
