"""Logging to Weights & Biases."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mylib.core.errors import UsageError
from mylib.logger.base import CheckpointFn, tagged
from mylib.logger.tensorboard import COUNTERS, TensorboardLogger

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


class WandbLogger(TensorboardLogger):
    """Starts or resumes a wandb run, and writes every scalar both to it and to TensorBoard.

    Call `load(writer)` before anything is written. The path that the trainer's checkpoint hook
    returns is uploaded as the artifact `run_<id>_checkpoint`. `WANDB_MODE=offline` needs no login.

    Args:
        name: the run's name in wandb.
        entity: the user or team that owns the project.
        project: by default `WANDB_PROJECT`, or "mylib".
        run_id: the run to resume.
        config: settings to show with the run, as a dict or an `argparse.Namespace`.
        monitor_gym: must be False, as wandb's video hook does not work with gymnasium 1.0.
        directory: where wandb keeps its own files.
    """

    def __init__(
        self,
        train_interval: int = 1000,
        test_interval: int = 1,
        update_interval: int = 1000,
        save_interval: int = 1,
        write_flush: bool = True,
        project: str | None = None,
        name: str | None = None,
        entity: str | None = None,
        run_id: str | None = None,
        config: Any = None,
        monitor_gym: bool = False,
        *,
        directory: str | os.PathLike[str] | None = None,
    ) -> None:
        import wandb

        no_writer: Any = None
        super().__init__(
            no_writer, train_interval, test_interval, update_interval, save_interval, write_flush
        )
        if monitor_gym:
            raise UsageError("wandb's monitor_gym does not work with gymnasium 1.0: leave it out")
        require_login()
        if wandb.run:
            _require_same_run(wandb.run, {"id": run_id, "project": project, "entity": entity})
            if name:
                wandb.run.name = name
            wandb.run.config.update(config or {})
        self.wandb_run = wandb.run or wandb.init(
            project=project or os.environ.get("WANDB_PROJECT", "mylib"),
            name=name,
            entity=entity,
            id=run_id,
            resume="allow" if run_id else None,
            config=config,
            dir=str(directory) if directory else None,
        )
        self._tags_with_axis: set[str] = set()

    def load(self, writer: "SummaryWriter") -> None:
        self.writer = writer

    def write(self, step_type: str, step: int, data: Any) -> None:
        if self.writer is None:
            raise UsageError("call WandbLogger.load(writer) before anything is written")
        super().write(step_type, step, data)
        if not (values := self._unlogged(step_type, step, data)):
            return
        # wandb has one step of its own, so ours are logged as values and declared as axes.
        axis = step_type if tagged(step_type, data) is data else f"{step_type}_step"
        for tag in values.keys() - self._tags_with_axis - {axis}:
            self.wandb_run.define_metric(tag, step_metric=axis)
            self._tags_with_axis.add(tag)
        self.wandb_run.log({**values, axis: step})

    def write_image(self, tag: str, step: int, image: Any) -> None:
        import wandb

        super().write_image(tag, step, image)
        self.wandb_run.log({tag: wandb.Image(image), "update/gradient_step": step})

    def flush(self) -> None:
        if self.writer is not None:
            self.writer.flush()

    def _checkpoint(
        self, hook: CheckpointFn, epoch: int, env_step: int, gradient_step: int
    ) -> None:
        import wandb

        path = hook(epoch, env_step, gradient_step)
        if path is not None:
            counters = dict(zip(COUNTERS, (epoch, env_step, gradient_step)))
            metadata = {**counters, "checkpoint_path": str(path)}
            artifact = wandb.Artifact(self._artifact_name(), type="model", metadata=metadata)
            artifact.add_file(str(path))
            self.wandb_run.log_artifact(artifact)

    def _saved_counters(self, latest: dict[str, int]) -> list[int] | None:
        """From the local log if it has them, else from the latest artifact, which is downloaded."""
        counters = super()._saved_counters(latest)
        if counters or self.wandb_run.offline or not self.wandb_run.resumed:
            return counters
        artifact = self.wandb_run.use_artifact(f"{self._artifact_name()}:latest")
        # The folder is ours to choose: a path in the metadata could point anywhere.
        artifact.download(str(Path(self.writer.log_dir)))
        return [artifact.metadata[tag] for tag in COUNTERS]

    def _artifact_name(self) -> str:
        return f"run_{self.wandb_run.id}_checkpoint"


def _require_same_run(run: Any, wanted: dict[str, str | None]) -> None:
    """A run that the script has already opened is used, and cannot be moved."""
    for key, value in wanted.items():
        if value is not None and value != (actual := getattr(run, key)):
            raise UsageError(
                f"a wandb run with the {key} {actual!r} is open, so {value!r} cannot take effect. "
                "Call wandb.finish() first."
            )


def require_login() -> None:
    """Refuse at once, where `wandb.init` would wait at a prompt or fail after a time-out."""
    import wandb

    settings = wandb.setup().settings
    if wandb.run or settings.mode in ("offline", "dryrun", "disabled"):
        return
    if not (settings.api_key or settings.identity_token_file or _in_netrc(settings.base_url)):
        raise UsageError(
            "wandb is not logged in. Run `wandb login`, set WANDB_API_KEY, "
            "or set WANDB_MODE=offline to log locally."
        )


def _in_netrc(url: str) -> bool:
    # wandb's own reader, as it files a login under the host and port, in a file of its choosing.
    from wandb.sdk.lib.wbauth import read_netrc_auth

    return read_netrc_auth(host=url) is not None
