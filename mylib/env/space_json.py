"""Gymnasium's common spaces as JSON, in the form that Minari's datasets use too."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

_MAX_ELEMENTS = 2**27  # a Box allocates its bounds in full


def space_to_json(space: spaces.Space[Any] | None) -> dict[str, Any] | None:
    """A description of `space`, or None if it is of a kind that has none."""
    if isinstance(space, spaces.Box):
        bounds = {"low": _bound(space.low), "high": _bound(space.high)}
        return {"type": "Box", "dtype": space.dtype.name, "shape": list(space.shape), **bounds}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), **_dtype(space)}
    if isinstance(space, spaces.MultiDiscrete):
        classes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **classes, **_dtype(space)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Text):
        lengths = {"max_length": space.max_length, "min_length": space.min_length}
        return {"type": "Text", **lengths, "charset": space.characters}
    if isinstance(space, spaces.Dict):
        named = {key: space_to_json(part) for key, part in space.items()}
        return {"type": "Dict", "subspaces": named} if all(named.values()) else None
    if isinstance(space, spaces.Tuple):
        parts = [space_to_json(part) for part in space]
        return {"type": "Tuple", "subspaces": parts} if all(parts) else None
    return None


def space_from_json(description: Any) -> Any:
    """Undo `space_to_json`."""
    match description:
        case {"type": "Box", "dtype": dtype, "shape": shape, "low": low, "high": high}:
            if math.prod(map(int, shape)) > _MAX_ELEMENTS:
                raise ValueError(f"it declares a space of shape {shape}, which is too large")
            low, high = (np.full(shape, bound, dtype) for bound in (low, high))
            return spaces.Box(low, high, dtype=dtype)
        case {"type": "Discrete", "n": n}:
            dtype = description.get("dtype", "int64")
            return spaces.Discrete(n, start=description.get("start", 0), dtype=dtype)
        case {"type": "MultiDiscrete", "nvec": nvec}:
            dtype = description.get("dtype", "int64")
            return spaces.MultiDiscrete(nvec, dtype, start=description.get("start"))
        case {"type": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
        case {"type": "Text", "max_length": longest, "min_length": shortest, "charset": charset}:
            return spaces.Text(longest, min_length=shortest, charset=charset)
        case {"type": "Dict", "subspaces": dict(named)}:
            return spaces.Dict([(key, space_from_json(part)) for key, part in named.items()])
        case {"type": "Tuple", "subspaces": list(parts)}:
            return spaces.Tuple(map(space_from_json, parts))
    return None


def _dtype(space: spaces.Space[Any]) -> dict[str, str]:
    return {} if space.dtype == np.int64 else {"dtype": np.dtype(space.dtype).name}


def _bound(values: np.ndarray) -> Any:
    return values.flat[0].item() if len(np.unique(values)) == 1 else values.tolist()
