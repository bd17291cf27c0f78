"""A feed-forward policy as a `torch.export` program."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from mylib.core.errors import UsageError
from mylib.core.overrides import is_stock
from mylib.core.statistics import RunningMeanStd
from mylib.data import Batch, intake, tree
from mylib.data.batch import wrap
from mylib.policy import BasePolicy
from mylib.policy.staging import device_of


def export(
    policy: BasePolicy, observations: Any, actions: Any, moments: RunningMeanStd | None
) -> ExportedProgram:
    if observations is None or not is_stock(policy, "map_action"):
        raise UsageError("exporting needs a known observation space, and the library's map_action")
    rows = intake.obs_rows([copy.deepcopy(observations).sample()] * 2, observations)
    if any(leaf.dtype == object for _, leaf in tree.leaves(rows)):
        raise UsageError(f"only arrays and dicts of them can be exported, not {observations}")
    if isinstance(rows, dict) and isinstance(mask := rows.get("mask"), np.ndarray):
        mask[:] = 1  # a drawn one may allow no action
    twin = copy.deepcopy(policy).eval().requires_grad_(False)
    for part in twin.modules():
        if "_deterministic_eval" in vars(part):
            vars(part)["_deterministic_eval"] = True
    is_recurrent = twin(wrap({"obs": rows, "info": {}})).get("state") is not None
    if is_recurrent or not twin.state_dict():
        raise UsageError("only a network that is not recurrent can be exported; use Agent.act")
    example = tree.map_leaves(lambda leaf: torch.tensor(leaf, device=device_of(twin)), rows)
    any_batch = torch.utils._pytree.tree_map(lambda _: {0: Dim.DYNAMIC}, example)
    acting = _Acting(twin, actions, moments)
    return torch.export.export(acting, (example,), dynamic_shapes=(any_batch,))


class _Acting(nn.Module):
    """What a collector does between an observation and the env's action, on tensors."""

    def __init__(self, policy: BasePolicy, actions: Any, moments: RunningMeanStd | None) -> None:
        super().__init__()
        self.policy, self._actions, self._moments = policy, actions, moments

    def forward(self, obs: Any) -> Tensor:
        policy, space = self.policy, self.policy.action_space
        if moments := self._moments:
            obs, bound = obs.double(), moments.clip_max or torch.inf
            mean, var = (obs.new_tensor(one.tolist()) for one in (moments.mean, moments.var))
            obs = ((obs - mean) / (var + moments.eps).sqrt()).clamp(-bound, bound).float()
        act = policy(wrap({"obs": obs, "info": Batch()})).act
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            return act + act.new_tensor(space.start.tolist())
        if isinstance(space, spaces.Box):
            act = act.reshape(-1, *space.shape)
            if policy.action_bound_method:
                act = act.clamp(-1, 1) if policy.action_bound_method == "clip" else act.tanh()
            if policy.action_scaling:
                low, high = act.new_tensor(space.low.tolist()), act.new_tensor(space.high.tolist())
                act = low + (high - low) * (act + 1) / 2
        if isinstance(own := self._actions, spaces.Box):
            bounds = (act.new_tensor(bound.tolist()) for bound in (own.low, own.high))
            act = act.reshape(-1, *own.shape).clamp(*bounds)
        return act
