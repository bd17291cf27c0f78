"""Writing files so that a failure leaves the earlier version whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mylib.core.errors import UsageError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only if the block succeeds."""
    target = Path(path).resolve()  # a link keeps pointing at the file
    # The suffix is kept because writers choose their format by it.
    partial = target.with_name(f".{target.stem}.{os.getpid()}.partial{target.suffix}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def require_writable(path: str | os.PathLike[str]) -> None:
    """Refuse now a path that `atomic_path` could not write, before work is spent on its content."""
    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():
            raise UsageError(f"Cannot write {path}: it is not a file. Give a file's name.")
        # The name is as long as a partial file's, which may be too long where the target's is not.
        tempfile.NamedTemporaryFile(dir=target.parent, prefix=f".{target.name}.partial.").close()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
