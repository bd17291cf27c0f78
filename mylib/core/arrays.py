"""Putting values into NumPy arrays without changing them."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

NUMERIC_KINDS = "biufc"
IMMUTABLE = (float, int, str, bytes, np.number, np.bool_, type(None))
_USUAL_IMMUTABLES = frozenset({float, int, bool, str, np.float32, np.float64, np.int64, np.bool_})


def object_array(values: Sequence[Any]) -> np.ndarray:
    """One entry per value, even where NumPy would unpack the values into further axes."""
    return np.fromiter(values, object, len(values))


def all_finite(values: np.ndarray) -> bool:
    return 0 not in np.isfinite(values).tobytes()  # for a few values, far quicker than `all`


def clipped(values: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """`np.clip` for floats, in a fraction of its time if there are few."""
    return np.minimum(np.maximum(values, low), high)


def holds_exactly(dtype: np.dtype, values: np.ndarray) -> bool:
    """Whether `values` would read back unchanged from an array of `dtype`."""
    if dtype == values.dtype or dtype.kind == "O":
        return True
    if values.dtype.kind not in NUMERIC_KINDS:
        return False
    # NumPy calls int64 to float64 safe, but it rounds above 2**53.
    may_round = values.dtype.kind in "iu" and values.itemsize == 8 and dtype.kind in "fc"
    if np.can_cast(values.dtype, dtype) and not may_round:
        return True
    with warnings.catch_warnings(action="ignore"):
        cast = values.astype(dtype)
        return np.array_equal(cast, values, equal_nan=True) and np.array_equal(
            cast.astype(values.dtype), values, equal_nan=True
        )


def common_dtype(arrays: Sequence[np.ndarray]) -> np.dtype:
    """NumPy's promoted dtype if it changes no value, else object."""
    dtypes = [array.dtype for array in arrays]
    first = dtypes[0]
    if dtypes.count(first) == len(dtypes) and first.kind in NUMERIC_KINDS and first.isnative:
        return first
    if any(dtype.kind not in NUMERIC_KINDS for dtype in dtypes):
        return np.dtype(object)
    dtype = np.result_type(*set(dtypes))
    return dtype if all(holds_exactly(dtype, array) for array in arrays) else np.dtype(object)


def owned(value: Any) -> Any:
    """A deep copy: many envs write into the same array or dict on every step."""
    if type(value) in _USUAL_IMMUTABLES:
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return value.copy()
    if isinstance(value, dict):
        return {key: owned(item) for key, item in value.items()} if value else {}
    if isinstance(value, IMMUTABLE):
        return value
    try:
        return copy.deepcopy(value)
    except TypeError:  # a handle such as a lock or an open file must not stop collection
        return value
