"""Opening a run's TensorBoard log and, if it is asked for, its wandb run."""

from contextlib import ExitStack
from pathlib import Path

from mylib.logger import TensorboardLogger, WandbLogger
from mylib.run.settings import RunSettings

_UPDATE_INTERVAL = 100
_WANDB_ID_NAME = "wandb-id.txt"


def open_logger(
    directory: Path, settings: RunSettings, name: str, cleanup: ExitStack
) -> TensorboardLogger:
    from torch.utils.tensorboard import SummaryWriter

    writer = cleanup.enter_context(SummaryWriter(str(directory)))
    if settings.logger != "wandb":
        return TensorboardLogger(writer, update_interval=_UPDATE_INTERVAL)
    id_file = directory / _WANDB_ID_NAME
    logger = WandbLogger(
        update_interval=_UPDATE_INTERVAL,
        project=settings.wandb_project,
        name=name,
        run_id=settings.resume_id or (id_file.read_text().strip() if id_file.exists() else None),
        config=vars(settings),
        directory=directory,
    )
    logger.load(writer)
    cleanup.callback(logger.wandb_run.finish)
    id_file.write_text(logger.wandb_run.id + "\n")
    return logger
