"""Saving and loading policy.pth, and loading a network's .pack."""

from pathlib import Path

import torch
from torch import nn

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path
from mylib.net.pack import load_pack

WEIGHTS_NAME = "policy.pth"
_MODELS = ("model", "model_old", "model_average")


def weights_file(path: str | Path) -> Path:
    """`path`, or the weights in it if it is a run directory."""
    file = Path(path) / WEIGHTS_NAME if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise UsageError(f"There is no weights file {file}. Give a run's {WEIGHTS_NAME}.")
    return file


def save_weights(policy: nn.Module, path: Path) -> None:
    with atomic_path(path) as partial:
        torch.save(policy.state_dict(), partial)


def load_weights(policy: nn.Module, path: str | Path) -> None:
    """Load strictly, running no code from the file. If it does not fit, nothing is changed.

    A .pack holds one network, which goes into a policy's `model` and each copy of that.
    """
    file, nets = weights_file(path), [policy]
    if file.suffix.lower() == ".pack":
        weights = load_pack(file)
        nets = [net for name, net in policy.named_children() if name in _MODELS] or nets
    else:
        weights = _read_state_dict(file)
    if mismatch := _first_mismatch(nets[0].state_dict(), weights):
        raise UsageError(
            f"{file} does not fit this network: {mismatch}.\nUse the task and settings that it was "
            "trained with: keep its config.json beside it, or for another library's add --preset "
            "reference."
        )
    if spoiled := [key for key, tensor in weights.items() if not tensor.isfinite().all()]:
        raise UsageError(f"{file} has non-finite weights in {spoiled[0]}. Use an earlier file.")
    for net in nets:
        net.load_state_dict(weights)


def _read_state_dict(file: Path) -> dict[str, torch.Tensor]:
    try:
        weights = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises a different kind for each way of being damaged
        raise UsageError(
            f"{file} is damaged, or holds more than weights ({type(error).__name__}). "
            f"Give a run's {WEIGHTS_NAME}."
        ) from error
    if not isinstance(weights, dict) or not all(map(torch.is_tensor, weights.values())):
        raise UsageError(f"{file} is not a policy's state_dict. Give a run's {WEIGHTS_NAME}.")
    return weights


def _first_mismatch(wanted: dict[str, torch.Tensor], found: dict[str, torch.Tensor]) -> str | None:
    for key, tensor in wanted.items():
        if key not in found:
            return f"it lacks {key}"
        if found[key].shape != tensor.shape:
            return f"its {key} has shape {tuple(found[key].shape)}, not {tuple(tensor.shape)}"
    return next((f"it has an extra {key}" for key in found if key not in wanted), None)
