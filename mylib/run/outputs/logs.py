"""Opening a run's TensorBoard log and, if it is asked for, its wandb run."""

import threading
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mylib.core.errors import WriteError
from mylib.core.files import writing
from mylib.logger import TensorboardLogger, WandbLogger
from mylib.run.settings.base import RunSettings

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_UPDATE_INTERVAL = 100
_WANDB_ID_NAME = "wandb-id.txt"


def open_logger(
    directory: Path, settings: RunSettings, name: str, cleanup: ExitStack
) -> TensorboardLogger:
    writer = _open_writer(directory, cleanup)
    if settings.logger != "wandb":
        return TensorboardLogger(writer, update_interval=_UPDATE_INTERVAL)
    id_file = directory / _WANDB_ID_NAME
    logger = WandbLogger(
        update_interval=_UPDATE_INTERVAL,
        project=settings.wandb_project,
        name=name,
        run_id=settings.resume_id or (id_file.read_text().strip() if id_file.exists() else None),
        config=asdict(settings),
        directory=directory,
    )
    logger.load(writer)
    cleanup.callback(logger.wandb_run.finish)
    with writing(id_file):
        id_file.write_text(logger.wandb_run.id + "\n")
    return logger


def _open_writer(directory: Path, cleanup: ExitStack) -> "SummaryWriter":
    """A writer for which a full disk is a `WriteError`."""
    from torch.utils.tensorboard import SummaryWriter

    events = directory / "events.out.tfevents.*"

    class Writer(SummaryWriter):
        add_scalar = writing(events)(SummaryWriter.add_scalar)
        add_image = writing(events)(SummaryWriter.add_image)
        flush = writing(events)(SummaryWriter.flush)

    def report(failure: Any) -> None:
        """TensorBoard's thread hands its error to the next write, so it needs no traceback."""
        is_writer = type(failure.thread).__module__.startswith("tensorboard.")
        if not (is_writer and isinstance(failure.exc_value, OSError)):
            before(failure)

    def close() -> None:
        with suppress(OSError, WriteError):  # each write is flushed, and has reported it
            writer.close()
        threading.excepthook = before

    before, threading.excepthook = threading.excepthook, report
    with writing(events):
        writer = Writer(str(directory))
    cleanup.callback(close)
    return writer
