"""Small public names of Tianshou's that mylib itself has no use for."""

import ctypes
import multiprocessing
import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import cloudpickle
import numpy as np

from mylib.core.errors import UsageError

tqdm_config = {"dynamic_ncols": True, "ascii": True}

LOG_DATA_TYPE = dict[str, Any]
ENV_TYPE = Any
gym_new_venv_step_type = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def deprecation(msg: str) -> None:
    warnings.warn(msg, DeprecationWarning, stacklevel=2)


class DummyTqdm:
    """Counts as a progress bar does, and shows nothing."""

    def __init__(self, total: int, **kwargs: Any) -> None:
        self.total, self.n = total, 0

    def __enter__(self) -> "DummyTqdm":
        return self

    def __exit__(self, *error: Any) -> None: ...

    def set_postfix(self, **kwargs: Any) -> None: ...

    def update(self, n: int = 1) -> None:
        self.n += n


class CloudpickleWrapper:
    """Has `data`, such as a lambda, pickled by cloudpickle."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self.data)

    def __setstate__(self, pickled: bytes) -> None:
        self.data = cloudpickle.loads(pickled)


class ShArray:
    """An array in memory that child processes share."""

    def __init__(self, dtype: Any, shape: tuple[int, ...]) -> None:
        self.dtype, self.shape = np.dtype(dtype), shape
        size = int(np.prod(shape)) * self.dtype.itemsize
        self._memory: Any = multiprocessing.RawArray(ctypes.c_uint8, size)

    def save(self, ndarray: np.ndarray) -> None:
        np.copyto(self.get(), ndarray)

    def get(self) -> np.ndarray:
        return np.frombuffer(self._memory, self.dtype).reshape(self.shape)


def __getattr__(name: str) -> Any:
    """Scripts import Ray's classes whether or not they have Ray, and use them only if they do."""
    if name not in ("RayVectorEnv", "RayEnvWorker"):
        raise AttributeError(name)
    if find_spec("ray"):
        return getattr(import_module("mylib.distributed.vector"), name)

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise UsageError(f"{name} needs Ray: pip install 'mylib[ray]'")

    return type(name, (), {"__init__": refuse})
