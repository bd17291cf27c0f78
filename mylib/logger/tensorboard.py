"""Logging to TensorBoard."""

import warnings
from typing import TYPE_CHECKING, Any

from mylib.logger.base import BaseLogger, CheckpointFn, tagged

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

COUNTERS = ("save/epoch", "save/env_step", "save/gradient_step")


class TensorboardLogger(BaseLogger):
    """Writes one scalar per key through a `torch.utils.tensorboard.SummaryWriter`.

    Args:
        writer: the `SummaryWriter`.
        save_interval: epochs between calls of the trainer's checkpoint hook.
        write_flush: flush after every write, and not only at checkpoints and at the end.
    """

    def __init__(
        self,
        writer: "SummaryWriter",
        train_interval: int = 1000,
        test_interval: int = 1,
        update_interval: int = 1000,
        save_interval: int = 1,
        write_flush: bool = True,
    ) -> None:
        super().__init__(train_interval, test_interval, update_interval)
        self.writer = writer
        self.save_interval = save_interval
        self.write_flush = write_flush
        self._logged_before: dict[str, int] = {}  # each tag's last step in an earlier process

    def write(self, step_type: str, step: int, data: Any) -> None:
        for tag, value in self._unlogged(step_type, step, data).items():
            self.writer.add_scalar(tag, value, global_step=step)
        if self.write_flush:
            self.flush()

    def write_image(self, tag: str, step: int, image: Any) -> None:
        self.writer.add_image(tag, image, global_step=step, dataformats="HWC")

    def flush(self) -> None:
        self.writer.flush()

    def save_data(
        self,
        epoch: int,
        env_step: int,
        gradient_step: int,
        save_checkpoint_fn: CheckpointFn | None = None,
    ) -> None:
        if save_checkpoint_fn and epoch - self.last_save_step >= self.save_interval:
            self.last_save_step = epoch
            self._checkpoint(save_checkpoint_fn, epoch, env_step, gradient_step)
            for tag, count in zip(COUNTERS, (epoch, env_step, gradient_step)):
                self.write(tag, count, {tag: count})
        self.flush()

    def restore_data(self) -> tuple[int, int, int]:
        latest = self._latest_steps()
        counters = self._saved_counters(latest)
        if counters is None:
            return 0, 0, 0
        epoch, env_step, gradient_step = counters
        # The earlier run may have logged past its checkpoint, and no series may run backwards.
        updates = [step for tag, step in latest.items() if tag.startswith("update/")]
        self.last_log_update_step = max([gradient_step, *updates])
        self.last_log_train_step = max(env_step, latest.get("train/reward", 0))
        self.last_log_test_step = max(env_step, latest.get("test/reward", 0))
        self.last_save_step = epoch
        return epoch, env_step, gradient_step

    def skip_logged_steps(self) -> None:
        self._logged_before = self._latest_steps()

    def _latest_steps(self) -> dict[str, int]:
        """Steps are integers, where values are float32 and would round a large count."""
        return {tag: events[-1].step for tag, events in self._series().items()}

    def _unlogged(self, step_type: str, step: int, data: Any) -> dict[str, Any]:
        """What would not make its series run backwards."""
        before, values = self._logged_before, tagged(step_type, data)
        return {
            tag: value for tag, value in values.items() if tag not in before or step > before[tag]
        }

    def _saved_counters(self, latest: dict[str, int]) -> list[int] | None:
        return [latest[tag] for tag in COUNTERS] if latest.keys() >= set(COUNTERS) else None

    def _checkpoint(
        self, hook: CheckpointFn, epoch: int, env_step: int, gradient_step: int
    ) -> None:
        hook(epoch, env_step, gradient_step)

    def best_test_reward(self) -> float | None:
        return max((event.value for event in self._series().get("test/reward", [])), default=None)

    def _series(self) -> dict[str, list[Any]]:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        self.flush()
        log = EventAccumulator(str(self.writer.log_dir), size_guidance={"scalars": 0}).Reload()
        return {tag: log.Scalars(tag) for tag in log.Tags()["scalars"]}


class BasicLogger(TensorboardLogger):
    """The name of `TensorboardLogger` in early Tianshou 0.4."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        warnings.warn("BasicLogger is now TensorboardLogger.", DeprecationWarning, stacklevel=2)
        super().__init__(*args, **kwargs)
