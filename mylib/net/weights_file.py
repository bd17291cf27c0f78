"""Loading weights from a file, with no code run and nothing changed unless all of them fit."""

import zipfile
from pathlib import Path

import torch
from torch import Tensor, nn

from mylib.core.errors import MemoryLimitError, UsageError
from mylib.core.resources import require_memory

_DIRECTORY = 0x10  # among a zip member's attributes


def read_state_dict(file: str | Path) -> dict[str, Tensor]:
    if not Path(file).is_file():
        raise UsageError(f"There is no weights file {file}. Give a run's policy.pth.")
    _check_sums(file)
    try:
        weights = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises a different kind for each way of being damaged
        raise UsageError(
            f"{file} is damaged, or holds more than weights ({type(error).__name__}). "
            "Give a run's policy.pth."
        ) from error
    if not isinstance(weights, dict) or not all(map(torch.is_tensor, weights.values())):
        raise UsageError(f"{file} is not a policy's state_dict. Give a run's policy.pth.")
    return weights


def load_checked(
    nets: list[nn.Module], weights: dict[str, Tensor], file: str | Path, remedy: str
) -> None:
    """Load strictly into each of `nets`, which are alike. `remedy` ends a mismatch's message."""
    if mismatch := _first_mismatch(nets[0].state_dict(), weights):
        raise UsageError(f"{file} does not fit this network: {mismatch}.\n{remedy}")
    if spoiled := [key for key, tensor in weights.items() if not tensor.isfinite().all()]:
        raise UsageError(f"{file} has non-finite weights in {spoiled[0]}. Use an earlier file.")
    for net in nets:
        net.load_state_dict(weights)


def _check_sums(file: str | Path) -> None:
    """torch writes a checksum for each tensor, but does not check it. Before 1.6 it wrote none."""
    try:
        with Path(file).open("rb") as stream:
            if stream.read(2) != b"PK":
                return
            with zipfile.ZipFile(stream) as archive:
                members = [member for member in archive.infolist() if member.file_size]
                require_memory(sum(member.file_size for member in members), f"Loading {file}", "")
                for member in members:
                    if member.external_attr & _DIRECTORY:  # torch would give it unread
                        raise zipfile.BadZipFile(f"{member.filename!r} is marked as a folder")
                if any(member.CRC for member in members) and archive.testzip():  # they can be off
                    raise zipfile.BadZipFile("a checksum is wrong")
    except MemoryLimitError:
        raise
    except Exception as error:  # zipfile too has many kinds
        raise UsageError(f"{file} is damaged ({error!s:.100}). Use another copy of it.") from error


def _first_mismatch(wanted: dict[str, Tensor], found: dict[str, Tensor]) -> str | None:
    for key, tensor in wanted.items():
        if key not in found:
            return f"it lacks {key}"
        if found[key].shape != tensor.shape:
            return f"its {key} has shape {tuple(found[key].shape)}, not {tuple(tensor.shape)}"
    return next((f"it has an extra {key}" for key in found if key not in wanted), None)
