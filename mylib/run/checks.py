"""Refusing at once what would otherwise fail after the envs are made, or after training."""

from pathlib import Path

import torch

from mylib.core.errors import UsageError
from mylib.core.files import require_writable
from mylib.logger.wandb import require_login
from mylib.run.outputs.video import check_film_path
from mylib.run.settings.base import OfflineSettings, RunSettings
from mylib.run.settings.grids import MiniGridSettings
from mylib.run.weights import WEIGHTS_NAME, weights_file


def check_before_starting(settings: RunSettings, resumes: bool = False) -> None:
    _check_device(settings.device)
    if settings.watch and settings.run_dir:
        raise UsageError("--run-dir trains. To watch that run, give it as --resume-path.")
    if settings.resume_path and not resumes:
        weights_file(settings.resume_path)
    elif settings.watch:
        raise UsageError(f"--watch needs a policy: add --resume-path RUN/{WEIGHTS_NAME}.")
    plays = settings.watch or settings.record or settings.render
    if plays and isinstance(settings, OfflineSettings) and not settings.task:
        raise UsageError("--watch, --record and --render need an env to play in: add --task.")
    if settings.record:
        check_film_path(settings.record)
    if isinstance(settings, MiniGridSettings) and settings.visits:
        check_picture_path(settings.visits, "--visits")
    if settings.logger == "wandb" and not settings.watch:
        require_login()


def check_picture_path(path: str, flag: str) -> None:
    """Refuse a `path` that is not a .png which can be written. The message names `flag`."""
    if Path(path).suffix.lower() != ".png" or Path(path).is_dir():
        raise UsageError(f"{flag} draws a PNG, so give a file name that ends in .png: {path}")
    require_writable(path)


def _check_device(name: str) -> None:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.") from None
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = (
        torch.accelerator.device_count() if accelerator and accelerator.type == device.type else 0
    )
    if device.type != "cpu" and (device.index or 0) >= count:
        raise UsageError(
            f"--device {name} was asked for, but torch {torch.__version__} finds {count} such "
            "devices. Use --device cpu, or install a build of torch for your GPU."
        )
