"""Saving and loading policy.pth, and loading a network's .pack."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path
from mylib.core.torch_internals import metadata_of
from mylib.net.pack_file import load_pack
from mylib.net.weights_file import load_checked, read_state_dict

WEIGHTS_NAME = "policy.pth"
_NORMALIZER = "mylib.norm_obs"  # no module can have this name
_MODELS = ("model", "model_old", "model_average")
_REMEDY = (
    "Use the task and settings that it was trained with: keep its config.json beside it, or for "
    "another library's add --preset reference."
)


def weights_file(path: str | Path) -> Path:
    """`path`, or the weights in it if it is a run directory."""
    file = Path(path) / WEIGHTS_NAME if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise UsageError(f"There is no weights file {file}. Give a run's {WEIGHTS_NAME}.")
    return file


def save_weights(policy: nn.Module, path: Path, normalizer: dict[str, Any] | None = None) -> None:
    """`normalizer` describes the one that the envs apply for these weights.

    It goes in the state dict's metadata, so the two are replaced together and the keys stay the
    policy's own.
    """
    weights = policy.state_dict()
    if normalizer is not None:
        metadata_of(weights)[_NORMALIZER] = normalizer
    with atomic_path(path) as partial:
        torch.save(weights, partial)


def normalizer_in(weights: Mapping[str, Tensor]) -> dict[str, Any] | None:
    """What `save_weights` was given."""
    return metadata_of(weights).get(_NORMALIZER)


def load_weights(policy: nn.Module, path: str | Path) -> dict[str, Any] | None:
    """Load strictly, running no code from the file. If it does not fit, nothing is changed.

    A .pack holds one network, which goes into a policy's `model` and each copy of that.
    Returns the normaliser that was saved with the weights, if there is one.
    """
    file, nets = weights_file(path), [policy]
    if file.suffix.lower() == ".pack":
        weights = load_pack(file)
        nets = [net for name, net in policy.named_children() if name in _MODELS] or nets
    else:
        weights = read_state_dict(file)
    load_checked(nets, weights, file, _REMEDY)
    return normalizer_in(weights)
