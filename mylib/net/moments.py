"""Running statistics that are saved with a policy's weights."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from mylib.core.devices import sent, widest_float
from mylib.core.errors import UsageError
from mylib.core.overrides import stock
from mylib.core.statistics import RunningMeanStd
from mylib.data import Batch, to_numpy
from mylib.data.batch import wrap
from mylib.env.normalize import Path, map_standardized, standardized_leaves

CLIP, TINY = 10.0, 1e-8


@stock
class Moments(nn.Module):
    """`RunningMeanStd` in a `state_dict`. Calling it standardises a batch and clips it to ±10.

    It stays in float64, and so stays behind if its owner is moved to a device that has none.
    """

    mean: Tensor
    var: Tensor
    count: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("var", torch.ones(shape, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.long))

    def update(self, rows: Any) -> None:
        running = RunningMeanStd(to_numpy(self.mean), to_numpy(self.var))
        running.count = int(self.count)
        running.update(to_numpy(rows).reshape(-1, *self.mean.shape))
        for name in ("mean", "var", "count"):
            getattr(self, name).copy_(torch.as_tensor(getattr(running, name)))

    def measure(self, rows: np.ndarray, count: int) -> None:
        """Forget what was counted, and describe `count` rows of which these are a sample."""
        self.mean.copy_(torch.as_tensor(rows.mean(0, float)))
        self.var.copy_(torch.as_tensor(rows.var(0, float)))
        self.count.fill_(count)

    def forward(self, rows: Any) -> Tensor:
        rows = torch.as_tensor(rows)
        mean, var = sent(self.mean, rows.device), sent(self.var, rows.device)
        return ((rows.to(mean.dtype) - mean) * (var + TINY).rsqrt()).clamp_(-CLIP, CLIP).float()

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        device = fn(torch.zeros(())).device
        has_float64 = widest_float(device) == torch.float64
        return super()._apply(lambda one: one.to(device)) if has_float64 else self


@stock
class NestedMoments(nn.Module):
    """`Moments` for each Box within a Dict or Tuple. Classes and masks pass through as they are."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        super().__init__()
        leaves = standardized_leaves(space)
        self.leaves = nn.ModuleList(Moments(leaf.shape) for leaf in leaves.values())
        self._space, self._paths = space, list(leaves)

    def by_path(self) -> dict[Path, Any]:
        return dict(zip(self._paths, self.leaves))

    def update(self, obs: Any) -> None:
        def count(moments: Any, rows: Any) -> Any:
            moments.update(rows)
            return rows

        self._map(count, obs, self._space, ())

    def forward(self, obs: Any) -> Any:
        return self._map(lambda moments, rows: moments(rows), obs, self._space, ())

    def _map(self, function: Callable[[Any, Any], Any], obs: Any, space: Any, path: Path) -> Any:
        def on_leaf(path: Path, rows: Any) -> Any:
            result = function(self.leaves[self._paths.index(path)], rows)
            return result if isinstance(rows, Tensor) else to_numpy(result)

        if not standardized_leaves(space, path):
            return obs
        if isinstance(obs, Batch):
            parts = vars(obs).items()
            return wrap({k: self._map(function, v, space[k], (*path, k)) for k, v in parts})
        if isinstance(space, spaces.Tuple) and not isinstance(obs, tuple) and obs.dtype != object:
            # Its parts are of one shape, and so lie in one array.
            columns = (
                self._map(function, obs[:, k], part, (*path, k)) for k, part in enumerate(space)
            )
            return torch.stack([torch.as_tensor(one).float() for one in columns], 1)
        return map_standardized(on_leaf, obs, space, path)


def moments_for(space: spaces.Space[Any] | None) -> Moments | NestedMoments:
    """For the part of an observation that networks see: of a dict with an `obs`, only that."""
    seen = space.spaces.get("obs", space) if isinstance(space, spaces.Dict) else space
    if seen is None or not standardized_leaves(seen):
        raise UsageError(
            f"norm_obs needs observation_space= to be a Box or to hold one, but it is {space}"
        )
    return Moments(seen.shape) if isinstance(seen, spaces.Box) else NestedMoments(seen)
