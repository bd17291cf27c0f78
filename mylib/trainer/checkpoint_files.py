"""A folder's numbered checkpoints: locking it, and writing and reading them whole or not at all."""

import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path

FORMAT = 1

_NAME = re.compile(r"checkpoint-(\d+)\.pt")


def lock(folder: Path) -> FileLock:
    """The system lets go of it when the process ends, however that happens."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (held := FileLock(folder / ".lock", thread_local=False)).acquire(blocking=False)
    except Timeout:
        raise UsageError(f"Another process is training in {folder}. Stop it first.") from None
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None
    return held


def numbered(folder: Path) -> dict[int, Path]:
    """The oldest first."""
    found = [
        (int(name[1]), file) for file in folder.iterdir() if (name := _NAME.fullmatch(file.name))
    ]
    return dict(sorted(found))


def write(folder: Path, content: dict[str, Any], keep: int) -> None:
    """Older ones are pruned only once this one is on the disk."""
    older = numbered(folder)
    with (
        atomic_path(folder / f"checkpoint-{max(older, default=0) + 1:06}.pt") as partial,
        partial.open("wb") as file,
    ):
        torch.save({"format": FORMAT, **content}, file)
    surplus = list(older.values())[: max(0, len(older) + 1 - keep)]
    for stale in (*surplus, *folder.glob(".checkpoint-*.partial.pt")):  # which a kill leaves
        stale.unlink(missing_ok=True)


def read(file: Path) -> dict[str, Any]:
    """Tensors come to the CPU, and no code is run."""
    try:
        with zipfile.ZipFile(file) as archive:  # torch itself does not check the sums
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it has been compressed")
            if archive.testzip():
                raise ValueError("a checksum is wrong")
        content = torch.load(file, "cpu", weights_only=True, mmap=True)
        version = int(content["format"])
    except Exception as error:  # each way of being damaged raises another kind
        cause = str(error) if type(error) is ValueError else type(error).__name__
        raise UsageError(
            f"{file} is damaged ({cause}). Move it away, to go on from an earlier one if there is."
        ) from error
    if version > FORMAT:
        raise UsageError(f"{file} has format {version}; upgrade mylib to go on from it.")
    return content
