"""A run's TensorBoard log and, if it is asked for, its wandb run."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mylib.core import MovAvg
from mylib.core.errors import WriteError
from mylib.core.files import writing
from mylib.logger import BaseLogger, TensorboardLogger, WandbLogger

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_UPDATE_INTERVAL = 100
_WANDB_ID_NAME = "wandb-id.txt"


def open_tensorboard(directory: Path, cleanup: ExitStack) -> TensorboardLogger:
    return TensorboardLogger(_open_writer(directory, cleanup), update_interval=_UPDATE_INTERVAL)


def open_wandb(
    directory: Path, cleanup: ExitStack, run_id: str | None, **options: Any
) -> TensorboardLogger:
    """Without a `run_id`, it logs to the wandb run that this directory had, if any."""
    writer, id_file = _open_writer(directory, cleanup), directory / _WANDB_ID_NAME
    run_id = run_id or (id_file.read_text().strip() if id_file.exists() else None)
    logger = WandbLogger(
        update_interval=_UPDATE_INTERVAL, run_id=run_id, directory=directory, **options
    )
    logger.load(writer)
    cleanup.callback(logger.wandb_run.finish)
    with writing(id_file):
        id_file.write_text(logger.wandb_run.id + "\n")
    return logger


def logged_updates(updates: Iterable[dict[str, float]], logger: BaseLogger) -> Iterator[int]:
    """Log and show the losses of each update of a pre-training, and then yield its number."""
    averages: defaultdict[str, MovAvg] = defaultdict(lambda: MovAvg(_UPDATE_INTERVAL))
    for step, losses in enumerate(updates, 1):
        is_new = not losses.keys() <= averages.keys()
        means = {key: averages[key].add(value) for key, value in losses.items()}
        logger.write("pretrain/step", step, {f"pretrain/{k}": v for k, v in losses.items()})
        if is_new or step % _UPDATE_INTERVAL == 0:
            shown = ", ".join(f"{key}={mean:.3g}" for key, mean in means.items())
            print(f"Pre-training update {step:,}: {shown}", flush=True)
        yield step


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
