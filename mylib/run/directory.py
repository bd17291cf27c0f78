"""Making a run's directory."""

import itertools
import re
import time
from pathlib import Path

from mylib.core.errors import UsageError


def make_run_directory(logdir: str, task: str, algorithm: str, seed: int) -> Path:
    """A new `<logdir>/<task>/<algorithm>/<seed>/<time>`, with a suffix if that one is taken."""
    # An id may hold characters that Windows forbids, and must not lead out of `logdir`.
    task_folders = [re.sub(r"[^\w.-]|^\.", "_", part) for part in task.split("/")]
    parent = Path(logdir, *task_folders, algorithm, str(seed))
    stamp = time.strftime("%y%m%d-%H%M%S")
    names = itertools.chain([stamp], (f"{stamp}-{k}" for k in itertools.count(2)))
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return next(parent / name for name in names if _claim(parent / name))
    except OSError as error:
        raise UsageError(
            f"Cannot write under {logdir}: {error}. Choose another --logdir."
        ) from error


def _claim(directory: Path) -> bool:
    try:
        directory.mkdir()
    except FileExistsError:
        return False
    return True
