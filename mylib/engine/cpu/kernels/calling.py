"""Turning a Python function over arrays into machine code that a tape can call."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import cfunc, from_dtype, njit, types

from mylib.core.jit import OPTIONS, compiling
from mylib.engine.cpu.kernels.machine import argument_reader

Array = np.ndarray
Kernel = Callable[..., int | None]  # which gives nothing, or calls to skip, or `HALT`
Kind = tuple[str, int]  # a dtype and its axes, or -1 for a plain number

HALT = -1
F = np.float32
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
#: For a function that kernels call.
inner = njit(**OPTIONS, **_NO_WRAPPERS)
#: The same for one whose arithmetic must stay in the order written.
exact = njit(error_model="numpy", fastmath={"contract"}, forceinline=True, **_NO_WRAPPERS)

_body: Any = None
_read: Any = None


def _entry(words: Any) -> int:
    _body(*_read(words))
    return 1


def _deciding_entry(words: Any) -> int:
    return 1 + _body(*_read(words))  # the calls to move on by; 0 is also what an exception gives


@cache
def compiled(kernel: Kernel, kinds: tuple[Kind, ...], checks_bounds: bool) -> Any:
    """`kernel` for arguments of these kinds. Their sizes play no part."""
    typed = tuple(
        from_dtype(np.dtype(name))
        if axes < 0
        else types.Array(from_dtype(np.dtype(name)), axes, "C")
        for name, axes in kinds
    )
    body = njit(boundscheck=checks_bounds, **OPTIONS, **_NO_WRAPPERS)(kernel)
    template = _deciding_entry if kernel.__annotations__["return"] is int else _entry
    entry = FunctionType(
        template.__code__, globals() | {"_body": body, "_read": argument_reader(typed)}
    )
    codes = "".join(f"{np.dtype(name).char}{axes + 1}" for name, axes in kinds)
    # Numba's cache goes by this name.
    entry.__qualname__ = f"{kernel.__name__}_{codes.encode().hex()}{'_checked' * checks_bounds}"
    with compiling(entry.__qualname__) as is_cached:
        return cfunc(types.int64(types.CPointer(types.int64)), cache=is_cached)(entry)
