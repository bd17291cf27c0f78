"""What a trainer tells a logger, and how often it is written."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from mylib.core.errors import require_keys

CheckpointFn = Callable[[int, int, int], Any]

_STORED = ("last_log_train_step", "last_log_test_step", "last_log_update_step", "last_save_step")


class BaseLogger(ABC):
    """Subclasses supply `write`. Each series is written at most once per interval of its steps."""

    last_log_train_step = last_log_test_step = last_log_update_step = last_save_step = -1

    def __init__(
        self, train_interval: int = 1000, test_interval: int = 1, update_interval: int = 1000
    ) -> None:
        self.train_interval = train_interval
        self.test_interval = test_interval
        self.update_interval = update_interval

    @abstractmethod
    def write(self, step_type: str, step: int, data: Any) -> None:
        """Record a dict of tagged numbers at `step` on the axis `step_type`."""

    def write_image(self, tag: str, step: int, image: Any) -> None:  # noqa: B027 (optional)
        """Record bytes [H, W, 3] at a gradient step."""

    def log_train_data(self, collect_result: dict[str, Any], step: int) -> None:
        if collect_result["n/ep"] > 0 and step - self.last_log_train_step >= self.train_interval:
            data = {
                "train/episode": collect_result["n/ep"],
                "train/reward": collect_result["rew"],
                "train/length": collect_result["len"],
            }
            self.write("train/env_step", step, data)
            self.last_log_train_step = step

    def log_test_data(self, collect_result: dict[str, Any], step: int) -> None:
        if step - self.last_log_test_step >= self.test_interval:
            data = {
                "test/env_step": step,
                "test/reward": collect_result["rew"],
                "test/length": collect_result["len"],
                "test/reward_std": collect_result["rew_std"],
                "test/length_std": collect_result["len_std"],
            }
            self.write("test/env_step", step, data)
            self.last_log_test_step = step

    def log_update_data(self, update_result: dict[str, Any], step: int) -> None:
        if step - self.last_log_update_step >= self.update_interval:
            data = {f"update/{key}": value for key, value in update_result.items()}
            self.write("update/gradient_step", step, data)
            self.last_log_update_step = step

    def save_data(
        self,
        epoch: int,
        env_step: int,
        gradient_step: int,
        save_checkpoint_fn: CheckpointFn | None = None,
    ) -> None:
        """Called at the end of each epoch, to run the checkpoint hook and note the counters."""
        if save_checkpoint_fn:
            save_checkpoint_fn(epoch, env_step, gradient_step)

    def restore_data(self) -> tuple[int, int, int]:
        """The epoch, env step and gradient step that were last saved."""
        return 0, 0, 0

    def flush(self) -> None:  # noqa: B027 (optional for subclasses)
        """Put everything written so far on disk."""

    def get_state(self) -> dict[str, Any]:
        """The last step of each series, and any attribute of your own that begins with `last_`."""
        added = [key for key in vars(self) if key.startswith("last_")]
        return {key: int(getattr(self, key)) for key in (*_STORED, *added)}

    def set_state(self, state: dict[str, Any]) -> None:
        require_keys(state, self.get_state(), "the logger's state")
        vars(self).update(state)

    def skip_logged_steps(self) -> None:  # noqa: B027 (optional)
        """Write no step that the log has already, as training may resume from an earlier one."""

    def best_test_reward(self) -> float | None:
        """The best mean among the tests of a restored run, if the log tells."""
        return None


class LazyLogger(BaseLogger):
    """Writes nothing."""

    def write(self, step_type: str, step: int, data: Any) -> None:
        pass


def tagged(step_type: str, data: Any) -> Mapping[str, Any]:
    """Early Tianshou 0.4 wrote a bare number under its first argument."""
    return data if isinstance(data, Mapping) else {step_type: data}
