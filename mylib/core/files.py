"""Writing files so that a failure leaves the earlier version whole, and says why."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from mylib.core.errors import MylibError, UsageError, WriteError

_PROBE_BYTES = 2**20  # more than the slack in a full disk's last block


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only if the block succeeds.

    A full disk, or any other failure to write, is raised as a `WriteError`.
    """
    target = Path(path).resolve()  # a link keeps pointing at the file
    partial = _beside(target, "partial")
    _remove_abandoned(target)
    try:
        with writing(path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a failure to write `path` into a `WriteError` that names the file and the cause."""
    try:
        yield
    except MylibError:
        raise
    except (OSError, RuntimeError) as error:  # torch and h5py raise the second
        partial = _beside(Path(path).resolve(), "partial")
        cause = _stated_cause(error) or _probed_cause(partial) or " ".join(str(error).split())
        kept = " The earlier file is intact." if Path(path).is_file() else ""
        raise WriteError(f"Cannot write {path}: {cause}.{kept}") from error


def require_writable(path: str | os.PathLike[str]) -> None:
    """Refuse now a path that `atomic_path` could not write, before work is spent on its content."""
    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():
            raise UsageError(f"Cannot write {path}: it is not a file. Give a file's name.")
        # The name is as long as a partial file's, which may be too long where the target's is not.
        (probe := _beside(target, "probing")).touch()
        probe.unlink()
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def _beside(target: Path, purpose: str) -> Path:
    # The suffix is kept because writers choose their format by it.
    return target.with_name(f".{target.stem}.{os.getpid()}.{purpose}{target.suffix}")


def _remove_abandoned(target: Path) -> None:
    """Delete what killed processes left of their attempts to write `target`."""
    stem, suffix = re.escape(target.stem), re.escape(target.suffix)
    name = re.compile(rf"\.{stem}\.(\d{{1,9}})\.partial{suffix}")
    with suppress(OSError):
        for file in target.parent.iterdir():
            if (found := name.fullmatch(file.name)) and not psutil.pid_exists(int(found[1])):
                file.unlink()


def _stated_cause(error: BaseException | None) -> str | None:
    """The system's words, from an error or from the one that it wraps."""
    while error is not None:
        if quoted := re.search(r"error message = '(.*?)'", str(error)):  # by HDF5
            return quoted[1]
        if isinstance(error, OSError) and error.errno:
            return os.strerror(error.errno)
        error = error.__context__
    return None


def _probed_cause(partial: Path) -> str | None:
    """torch drops the system's error, so provoke it again."""
    if partial.parent.is_dir() and not partial.exists():
        return None
    try:
        with partial.open("ab") as file:
            file.write(os.urandom(_PROBE_BYTES))
    except OSError as error:
        return error.strerror
    return None
