"""Telling what kind of file holds a buffer, and loading it."""

import pickle
from collections.abc import Sequence
from pathlib import Path

from mylib.core.errors import UsageError
from mylib.data.buffer.replay import ReplayBuffer
from mylib.data.files.action_units import ActionUnits, settle_units
from mylib.data.files.fit import stored_actions
from mylib.data.formats import guards, minari
from mylib.data.tables.roles import is_table


def load_buffer(
    source: str | Path,
    lazy: bool | None = None,
    *,
    action_units: ActionUnits | None = None,
    action_bounds: Sequence[float] = (),
) -> ReplayBuffer:
    """Load an HDF5 file, a pickle or a Minari dataset.

    A name that ends in `.pkl` is unpickled, which can run any code: load only your own.

    Args:
        source: a file, or a Minari dataset's folder or local id.
        lazy: read an HDF5 file's rows as they are sampled. By default, if they would not fit.
        action_units: for a file that does not say, whether its continuous actions are in the env's
            own units ("env") or "scaled" to run from -1 to 1. The buffer's `origin` records it.
        action_bounds: likewise the env's bounds: a low and a high, or every low, then every high.
    """
    if is_table(source):
        raise UsageError(
            f"{source} is a table. Say what its columns are first: "
            "mylib convert TABLE FILE.hdf5 --obs COLUMNS --act COLUMN --reward COLUMN"
        )
    if _is_hdf5(source):
        buffer = ReplayBuffer.load_hdf5(source, lazy=lazy)
    elif lazy:
        raise UsageError(f"Cannot read {source} lazily. Make it an HDF5 file with `mylib convert`.")
    else:
        buffer = _unpickle(Path(source)) if is_pickle(source) else ReplayBuffer.from_minari(source)
    if action_units is not None or len(action_bounds):
        with guards.reading(source):
            act = stored_actions(buffer)
            buffer.origin = settle_units(buffer.origin, act, None, action_units, action_bounds)
    return buffer


def open_buffer(source: str | Path) -> ReplayBuffer:
    """`load_buffer`, lazily if the format allows it."""
    return load_buffer(source, lazy=_is_hdf5(source))


def _is_hdf5(source: str | Path) -> bool:
    return not is_pickle(source) and minari.find(source) is None


def is_pickle(source: str | Path) -> bool:
    return Path(source).suffix.lower() == ".pkl"


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if module.split(".")[0] == "tianshou":
            raise UsageError("it is Tianshou's pickle; have Tianshou write it again with save_hdf5")
        return super().find_class(module, name)


def _unpickle(path: Path) -> ReplayBuffer:
    with guards.reading(path), path.open("rb") as file:
        try:
            buffer = _Unpickler(file).load()
        except (pickle.UnpicklingError, EOFError, ImportError, AttributeError) as error:
            raise ValueError(f"it is not a whole pickle of a buffer ({error})") from error
        if not isinstance(buffer, ReplayBuffer):
            raise ValueError(f"it holds a {type(buffer).__name__}, not a buffer")
    return buffer
