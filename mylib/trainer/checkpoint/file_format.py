"""One checkpoint's file: written whole or not at all, and read in the present format."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path
from mylib.core.plain import from_plain, to_plain

FORMAT = 2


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
        if "format" not in content:
            raise ValueError("it lacks 'format'")
        version = int(content.pop("format"))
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
    data, parts = content["data"], content["parts"]
    content["rows"], content["blocks"] = data.pop("rows", None), {}
    if "priorities" in data:  # an offline trainer's
        data["fingerprint"] = None
    if "update_credit" in parts["trainer"]:  # an off-policy trainer's
        data.setdefault("owed_updates", 0)
    parts["trainer"] |= {"untested_stats": None, "unlearned_steps": 0}
    parts["logger"].setdefault("last_save_step", -1)
    run = content["extras"].get("run")
    if isinstance(run, dict) and run.keys() == {"seconds", "episodes", "best_weights"}:
        weights, stream = from_plain(run.pop("best_weights")), io.BytesIO()
        torch.save(weights, stream)
        saved = np.frombuffer(stream.getvalue(), np.uint8)
        run["best_file"] = None if weights is None else to_plain(saved)


#: Each turns a checkpoint of that format into the next. From 2 on, best-score.pt comes here too.
_MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_format_1}
