"""A folder's numbered checkpoints: locking it, and writing and reading them whole or not at all."""

import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path

FORMAT = 2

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


def write(file: Path, content: dict[str, Any]) -> None:
    with atomic_path(file) as partial, partial.open("wb") as stream:
        torch.save({"format": FORMAT, **content}, stream)


def read(file: Path) -> dict[str, Any]:
    """The content in the present format. Tensors come to the CPU, and no code is run."""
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
            f"{file} is damaged ({cause}). Move it away, to resume from an earlier checkpoint."
        ) from error
    if version > FORMAT:
        raise UsageError(f"{file} has format {version}; upgrade mylib to resume from it.")
    try:
        for older in range(version, FORMAT):
            _MIGRATIONS[older](content)
    except (KeyError, TypeError) as error:
        raise UsageError(f"{file} does not fit format {version}: it lacks {error}.") from error
    return content


def _from_format_1(content: dict[str, Any]) -> None:
    """Format 1 held all its rows itself, or none, and was never written during a test."""
    content["rows"], content["blocks"] = content["data"].pop("rows", None), {}
    content["data"]["fingerprint"] = None
    content["parts"]["trainer"] |= {"untested_stats": None, "unlearned_steps": 0}


#: Each changes the content of a checkpoint of that format into the next format's.
_MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_format_1}
