"""Compiling with Numba: on first use, once for each machine, and never from stale sources."""

import hashlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

#: Sums may be reordered, so that they can use vectors. NaN and infinity keep their meaning.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
_PACKAGE = Path(__file__).parent.parent
_IN_THIS_PROCESS = threading.RLock()


@cache
def has_numba() -> bool:
    """It trails new versions of Python and NumPy, so everything must also work without it."""
    try:
        return not import_module("numba").config.DISABLE_JIT
    except ImportError:
        return False


@cache
def jitted(
    function: Callable[..., Any], arrays: str, rounds_as_written: bool = False
) -> Callable[..., Any] | None:
    """A kernel for Python to call, or None without Numba.

    Args:
        arrays: each argument's dtype, then "[]", "[,]" and so on for a contiguous array of so many
            axes, or "[:]" for one axis of any layout, which is only read.
        rounds_as_written: neither reorder nor fuse its arithmetic.
    """
    if not has_numba():
        return None
    from numba import from_dtype, njit, types

    def typed(code: str) -> Any:
        name, is_array, axes = code.partition("[")
        kind, is_given = from_dtype(np.dtype(name)), ":" in axes
        layout = "A" if is_given else "C"
        return types.Array(kind, axes.count(",") + 1, layout, is_given) if is_array else kind

    options = OPTIONS | {"fastmath": False} if rounds_as_written else OPTIONS
    with compiling(function.__name__) as is_cached:
        return njit([tuple(map(typed, arrays.split()))], cache=is_cached, **options)(function)


@contextmanager
def compiling(name: str) -> Iterator[bool]:
    """Compile one function within this block, with Numba's `cache=` set to what it gives.

    Numba's own cache misses a change in any file but the function's, so ours has a folder for each
    version of all the kernels. Other processes wait, and then load what this one compiled.
    """
    from numba import config

    folder = _cache_folder()
    with _IN_THIS_PROCESS, FileLock(folder / ".lock") if folder else nullcontext():
        if folder is None or not (folder / name).exists():
            _announce(is_kept=folder is not None)
        before, config.CACHE_DIR = config.CACHE_DIR, str(folder)
        try:
            yield folder is not None
        finally:
            config.CACHE_DIR = before
        if folder is not None:
            (folder / name).touch()


@cache
def _cache_folder() -> Path | None:
    """None if there is nowhere to write."""
    import numba
    from llvmlite import binding

    sources = [Path(__file__), *sorted(_PACKAGE.glob("**/kernels/*.py"))]
    machine = [numba.__version__, sys.version, _PACKAGE, binding.get_host_cpu_features().flatten()]
    digest = hashlib.sha256(b"".join([repr(machine).encode(), *map(Path.read_bytes, sources)]))
    root = os.environ.get("MYLIB_CACHE_DIR") or user_cache_path("mylib")
    try:
        (folder := Path(root, "kernels", digest.hexdigest()[:16])).mkdir(0o700, True, True)
        (folder / ".writable").touch()
    except OSError:
        return None
    return folder


@cache
def _announce(is_kept: bool) -> None:
    kept = (
        "once for this machine" if is_kept else "for this process, as MYLIB_CACHE_DIR is unusable"
    )
    print(f"Compiling mylib's kernels, {kept}. This takes some seconds.", file=sys.stderr)
