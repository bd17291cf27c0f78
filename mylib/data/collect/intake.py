"""Turning what envs return into trees of arrays, and checking it on the way in."""

from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.arrays import all_finite, object_array
from mylib.core.errors import NonFiniteError
from mylib.data import tree
from mylib.data.batch import Batch, wrap
from mylib.env.backend import Info, Observations


def obs_rows(obs: Observations, space: spaces.Space[Any] | None) -> Any:
    kind: type = type(space)
    if _varies_in_shape(kind):  # even if these few happen to agree
        return object_array(list(obs))
    if isinstance(obs, np.ndarray) and obs.dtype.kind != "O":
        return obs
    if isinstance(space, spaces.Dict) and all(isinstance(one, dict) for one in obs):
        keys = dict.fromkeys(key for one in obs for key in one)
        return {
            str(key): obs_rows([one.get(key, {}) for one in obs], space.spaces.get(key))
            for key in keys
        }
    return tree.stack(list(obs))


def info_rows(infos: list[Info]) -> dict[str, Any]:
    keys, rows = list(infos[0]), {}
    if len(infos) == 1 or list(chain.from_iterable(infos)) == keys * len(infos):
        for key in keys:
            rows[str(key)] = tree.stack([info[key] for info in infos])
    else:
        rows = tree.stack([{str(key): value for key, value in info.items()} for info in infos])
    for key, values in rows.items():
        if type(values) is not np.ndarray:  # tensors stack as a tensor, and columns hold arrays
            rows[key] = tree.map_leaves(tree.as_array, values)
    return rows


def preprocessed(function: Callable[..., Any], ids: np.ndarray, **fields: Any) -> list[Any]:
    """Each of `fields`, or what a user's `preprocess_fn` gives in its place."""
    changed = Batch(function(**vars(wrap(fields)), env_id=ids))
    return [plain_rows(changed.get(key, value)) for key, value in fields.items()]


def plain_rows(value: Any) -> Any:
    """A user's replacement for a field, in the same form as the field."""
    return tree.map_leaves(tree.as_array, Batch(value=value).value)


def require_finite(rows: Any, name: str, ids: np.ndarray) -> None:
    if type(rows) is np.ndarray and (rows.dtype.kind != "f" or all_finite(rows)):
        return
    for path, leaf in tree.leaves(rows, (name,)):
        if leaf.dtype.kind == "f" and np.count_nonzero(finite := np.isfinite(leaf)) < leaf.size:
            row = np.argwhere(~finite)[0, 0]
            raise NonFiniteError(
                f"env {ids[row]} gave a non-finite {'.'.join(path)} ({leaf[~finite][0]}); "
                "it was not stored"
            )


@cache
def _varies_in_shape(kind: type) -> bool:
    return issubclass(kind, (spaces.Sequence, spaces.Graph, spaces.OneOf))
