"""Turning what envs return into trees of arrays, and checking it on the way in."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.arrays import object_array
from mylib.core.errors import NonFiniteError
from mylib.data import tree
from mylib.data.batch import Batch, wrap
from mylib.env.backend import Info, Observations


def obs_rows(obs: Observations, space: spaces.Space[Any] | None) -> Any:
    if isinstance(obs, np.ndarray) and obs.dtype != object and not _varies_in_shape(space):
        return obs
    if _varies_in_shape(space):  # even if these few happen to agree
        return object_array(list(obs))
    if isinstance(space, spaces.Dict) and all(isinstance(one, dict) for one in obs):
        keys = dict.fromkeys(key for one in obs for key in one)
        return {
            str(key): obs_rows([one.get(key, {}) for one in obs], space.spaces.get(key))
            for key in keys
        }
    return tree.stack(list(obs))


def info_rows(infos: list[Info]) -> dict[str, Any]:
    keys = list(infos[0])
    if all(list(info) == keys for info in infos):
        rows = {str(key): tree.stack([info[key] for info in infos]) for key in keys}
    else:
        rows = tree.stack([{str(key): value for key, value in info.items()} for info in infos])
    return {  # tensors stack as a tensor, and columns hold arrays
        key: values if type(values) is np.ndarray else tree.map_leaves(tree.as_array, values)
        for key, values in rows.items()
    }


def preprocessed(function: Callable[..., Any], ids: np.ndarray, **fields: Any) -> list[Any]:
    """Each of `fields`, or what a user's `preprocess_fn` gives in its place."""
    changed = Batch(function(**vars(wrap(fields)), env_id=ids))
    return [plain_rows(changed.get(key, value)) for key, value in fields.items()]


def plain_rows(value: Any) -> Any:
    """A user's replacement for a field, in the same form as the field."""
    return tree.map_leaves(tree.as_array, Batch(value=value).value)


def require_finite(rows: Any, name: str, ids: np.ndarray) -> None:
    for path, leaf in tree.leaves(rows, (name,)):
        if leaf.dtype.kind == "f" and np.count_nonzero(finite := np.isfinite(leaf)) < leaf.size:
            row = np.argwhere(~finite)[0, 0]
            raise NonFiniteError(
                f"env {ids[row]} gave a non-finite {'.'.join(path)} ({leaf[~finite][0]}); "
                "it was not stored"
            )


def _varies_in_shape(space: spaces.Space[Any] | None) -> bool:
    return isinstance(space, (spaces.Sequence, spaces.Graph, spaces.OneOf))
