"""Which parts of an observation are standardised, and the statistics that do it leaf by leaf."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.arrays import object_array
from mylib.core.errors import UsageError
from mylib.core.statistics import RunningMeanStd

Path = tuple[str | int, ...]  # the keys of Dicts and the indices of Tuples that lead to a leaf

_MASK_KEYS = ("mask", "action_mask")


def standardized_leaves(space: spaces.Space[Any], path: Path = ()) -> dict[Path, spaces.Box]:
    """Every Box in `space`, whether of floats, integers or booleans, unless it is a mask.

    Classes (Discrete, MultiDiscrete, MultiBinary), text and parts that vary in shape are left out.
    """
    if path and path[-1] in _MASK_KEYS:
        return {}
    if isinstance(space, spaces.Box):
        return {path: space}
    found = (standardized_leaves(part, (*path, key)) for key, part in _parts(space).items())
    return {where: leaf for leaves in found for where, leaf in leaves.items()}


def normalized_space(
    space: spaces.Space[Any], clip: float | None = 10.0, path: Path = ()
) -> spaces.Space[Any]:
    """The space of observations from `space` once they are standardised and clipped to ±`clip`."""
    if not standardized_leaves(space, path):
        return space
    if isinstance(space, spaces.Box):
        bound = clip or np.inf
        dtype = np.float64 if space.dtype == np.float64 else np.float32
        return spaces.Box(-bound, bound, space.shape, dtype)
    parts: Any = {k: normalized_space(part, clip, (*path, k)) for k, part in _parts(space).items()}
    if isinstance(space, spaces.Dict):
        return spaces.Dict(list(parts.items()))  # a list, as a dict's keys would be sorted
    return spaces.Tuple(parts.values())


def map_standardized(
    function: Callable[[Path, Any], Any], obs: Any, space: spaces.Space[Any], path: Path = ()
) -> Any:
    """`obs` with each of its standardised leaves replaced by `function(path, leaf)`.

    `obs` is one observation or many. Many are a dict, `Batch` or tuple of arrays or tensors, which
    comes back as a dict or tuple; or an array with an entry for each, which comes back as one.
    """
    if not standardized_leaves(space, path):
        return obs
    is_array = isinstance(obs, np.ndarray)
    if isinstance(space, spaces.Box):
        return function(path, np.array(obs.tolist()) if is_array and obs.dtype == object else obs)
    changed = {}
    for key, part in _parts(space).items():
        if standardized_leaves(part, (*path, key)):
            column = object_array([row[key] for row in obs]) if is_array else obs[key]
            changed[key] = map_standardized(function, column, part, (*path, key))
    if not is_array:
        return _replaced(obs, changed, space)
    rows = ({key: column[k] for key, column in changed.items()} for k in range(len(obs)))
    return object_array([_replaced(row, new, space) for row, new in zip(obs, rows)])


class LeafMeanStd:
    """A `RunningMeanStd`, in `leaves`, for each standardised leaf of `space`. Used as one is."""

    def __init__(self, space: spaces.Space[Any], clip_max: float | None, epsilon: float) -> None:
        self.space, self.clip_max, self.eps = space, clip_max, epsilon
        self.leaves = {path: self._blank() for path in standardized_leaves(space)}

    def update(self, data_array: Any) -> None:
        """Count a batch of observations."""
        map_standardized(self._count, data_array, self.space)

    def norm(self, data_array: Any) -> Any:
        """Standardise and clip one observation or a batch."""
        return map_standardized(self._norm, data_array, self.space)

    def get_state(self) -> dict[str, Any]:
        return {"leaves": {_name(path): one.get_state() for path, one in self.leaves.items()}}

    def set_state(self, state: dict[str, Any]) -> None:
        if "leaves" not in state:  # from before classes were left alone: its policy expects this
            self.space = spaces.Box(-np.inf, np.inf, np.shape(state["mean"]))
            self.leaves, state = {(): self._blank()}, {"leaves": {"": state}}
        saved, names = state["leaves"], [_name(path) for path in self.leaves]
        if saved.keys() != set(names):
            raise UsageError(
                f"These statistics are for the observation's parts {list(saved)}, "
                f"but the env has {names}. Use the env that they were gathered on."
            )
        for name, statistics in zip(names, self.leaves.values()):
            statistics.set_state(saved[name])

    def _blank(self) -> RunningMeanStd:
        return RunningMeanStd(clip_max=self.clip_max, epsilon=self.eps)

    def _count(self, path: Path, rows: Any) -> Any:
        self.leaves[path].update(rows)
        return rows

    def _norm(self, path: Path, rows: Any) -> Any:
        return self.leaves[path].norm(rows)


def statistics_for(
    space: Any, clip: float | None = 10.0, epsilon: float = float(np.finfo(np.float32).eps)
) -> RunningMeanStd | LeafMeanStd:
    """Blank statistics for observations from `space`: Tianshou's own kind if they are arrays."""
    if isinstance(space, spaces.Box) or not isinstance(space, spaces.Space):
        return RunningMeanStd(clip_max=clip, epsilon=epsilon)
    return LeafMeanStd(space, clip, epsilon)


def _parts(space: spaces.Space[Any]) -> dict[Any, spaces.Space[Any]]:
    if isinstance(space, spaces.Dict):
        return space.spaces
    return dict(enumerate(space)) if isinstance(space, spaces.Tuple) else {}


def _replaced(whole: Any, changed: dict[Any, Any], space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {**dict(whole.items()), **changed}
    return tuple(changed.get(index, part) for index, part in enumerate(whole))


def _name(path: Path) -> str:
    return "/".join(map(str, path))
