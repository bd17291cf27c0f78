"""A policy as a `torch.export` program, which needs nothing of mylib to run."""

import copy
import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from mylib.core.errors import UsageError
from mylib.core.overrides import first_override
from mylib.core.statistics import RunningMeanStd
from mylib.core.torch_internals import device_of, map_tensors
from mylib.data import Batch
from mylib.data.batch import wrap
from mylib.data.collect import intake
from mylib.env.normalize import LeafMeanStd, Path, map_standardized
from mylib.policy import BasePolicy
from mylib.run.shipping.flat_state import StateLayout

Moments = RunningMeanStd | LeafMeanStd | None

_ARRAYS = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def export(
    policy: BasePolicy, observations: Any, actions: Any, moments: Moments
) -> ExportedProgram:
    """Its inputs are `obs`, then `state` if it is recurrent, then `reward` if it sees those."""
    policy = policy.acting_part()
    if observations is None or first_override(policy, BasePolicy, ["map_action"]):
        raise UsageError("exporting needs a known observation space, and the library's map_action")
    if not policy.state_dict():
        raise UsageError("a policy with no network cannot be exported; use Agent.act")
    twin = copy.deepcopy(policy).eval().requires_grad_(False)
    twin.take_likeliest_actions()
    example = _example(observations, device_of(twin))
    acting: Any = _Acting(twin, observations, actions, moments)
    drawn = [copy.deepcopy(observations).sample()] * 2
    if isinstance(rows := intake.obs_rows(drawn, observations), dict) and "mask" in rows:
        rows["mask"][:] = example["mask"][:] = 1  # a drawn one may allow no action
    inputs: tuple[Any, ...] = (example,)
    if (state := twin(wrap({"obs": rows, "info": {}})).get("state")) is not None:
        acting = remembering = _Remembering(acting, StateLayout(state, twin.sees_last_step))
        blank = torch.zeros(2, remembering.layout.width, device=device_of(twin))
        inputs += (blank, blank.new_zeros(2)) if twin.sees_last_step else (blank,)
    any_batch = map_tensors(lambda _: {0: Dim.DYNAMIC}, inputs)
    with warnings.catch_warnings():  # torch's own LSTM sets this off
        warnings.filterwarnings("ignore", "The tensor attributes .*_flat_weights")
        return torch.export.export(acting, inputs, dynamic_shapes=any_batch)


class _Acting(nn.Module):
    """What an `Actor` does between an observation and the env's action, on tensors."""

    def __init__(self, policy: BasePolicy, observations: Any, actions: Any, moments: Moments):
        super().__init__()
        self.policy, self._observations, self._actions = policy, observations, actions
        self._moments = moments

    def forward(self, obs: Any) -> Tensor:
        return self.for_env(self.policy(self.batch_of(obs)).act)

    def for_env(self, act: Tensor) -> Tensor:
        return _conformed(self.policy.get_action_map().to_env(act), self._actions)

    def batch_of(self, obs: Any) -> Batch:
        obs, moments = _typed(obs, self._observations), self._moments
        if isinstance(moments, RunningMeanStd):
            obs = _standardized({(): moments}, (), obs)
        elif moments:
            whole = _restacked(obs) if isinstance(moments.space, spaces.Box) else obs
            obs = map_standardized(partial(_standardized, moments.leaves), whole, moments.space)
        return wrap({"obs": _restacked(obs), "info": Batch()})


class _Remembering(nn.Module):
    """The same for a recurrent policy, whose caller passes each state on to the next step."""

    def __init__(self, acting: _Acting, layout: StateLayout) -> None:
        super().__init__()
        self.acting, self.layout = acting, layout

    def forward(self, obs: Any, state: Tensor, reward: Any = None) -> tuple[Tensor, Tensor]:
        policy, batch = self.acting.policy, self.acting.batch_of(obs)
        memory, last_step = self.layout.unpacked(state)
        if policy.sees_last_step:
            vars(batch).update(last_step, last_rew=reward)
        result = policy(batch, memory)
        act, after = result.act, self.layout.packed(result.state, result.act)
        if policy.carries_state:  # an episode's start then differs from the very first step
            fresh, is_blank = policy(batch, None), (state == 0).all(1)
            act = torch.where(is_blank, fresh.act, act)
            after = torch.where(is_blank[:, None], self.layout.packed(fresh.state, act), after)
        return self.acting.for_env(act), after


def _example(space: Any, device: torch.device) -> Any:
    """A batch of two, as the program takes it. A tuple of parts of one shape is a single tensor."""
    if isinstance(space, spaces.Dict):
        return {str(key): _example(part, device) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return _restacked(tuple(_example(part, device) for part in space))
    if not isinstance(space, _ARRAYS):
        raise UsageError(f"only arrays, and dicts and tuples of them, can be exported, not {space}")
    return torch.tensor(np.array([copy.deepcopy(space).sample()] * 2), device=device)


def _restacked(obs: Any) -> Any:
    """With each tuple of parts of one shape as a single tensor, as a collector gives it."""
    if isinstance(obs, dict):
        return {key: _restacked(part) for key, part in obs.items()}
    if not isinstance(obs, tuple):
        return obs
    parts = [_restacked(part) for part in obs]
    if all(isinstance(part, Tensor) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return torch.stack(parts, 1)
    return tuple(parts)


def _typed(obs: Any, space: Any) -> Any:
    """Each leaf in its space's dtype. `Tensor.to` would tie the program to the example's."""
    if isinstance(space, spaces.Dict):
        return {str(key): _typed(obs[str(key)], part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        parts = obs.unbind(1) if isinstance(obs, Tensor) else obs
        return tuple(map(_typed, parts, space))
    return torch.empty_like(obs, dtype=_dtype(space)).copy_(obs)


def _standardized(leaves: dict[Path, RunningMeanStd], path: Path, rows: Tensor) -> Tensor:
    moments, wide = leaves[path], rows.double()
    mean, var = (_like(wide, one) for one in (moments.mean, moments.var))
    bound = moments.clip_max or torch.inf
    scores = ((wide - mean) / (var + moments.eps).sqrt()).clamp(-bound, bound)
    return scores if rows.dtype == torch.float64 else scores.float()


def _conformed(act: Tensor, space: Any) -> Tensor:
    """`conform`, without the checks of values, which a program cannot make."""
    if not isinstance(space, _ARRAYS):
        return act
    act = act.reshape(-1, *(space.shape or ()))
    if isinstance(space, spaces.Box):
        act = act if space.dtype == np.float32 else act.double()
        act = act if np.issubdtype(space.dtype, np.floating) else act.round()
        act = act.clamp(_like(act, space.low), _like(act, space.high))
    return act.to(_dtype(space))


def _like(tensor: Tensor, values: Any) -> Tensor:
    return tensor.new_tensor(np.asarray(values).tolist())


def _dtype(space: Any) -> torch.dtype:
    return getattr(torch, space.dtype.name)
