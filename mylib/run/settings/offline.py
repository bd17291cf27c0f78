"""The settings of scripts that learn from a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import gymnasium as gym

from mylib.core.errors import UsageError
from mylib.data import Origin
from mylib.run.datasets import Dataset, load_for
from mylib.run.settings.base import RunSettings
from mylib.run.settings.roles import Fraction, Incidental, Needs, Training

_NO_TASK = Needs("a run without --task", lambda s: not s.task)


@dataclass(frozen=True)
class OfflineSettings(RunSettings):
    """For scripts that learn from a file. Without a task, they judge by held-out episodes."""

    task: str = ""  # the env to test on; without one, estimated values choose the policy
    load_buffer_name: Training[str] = ""  # an HDF5 file, a .pkl of your own, or a Minari dataset
    lazy: Training[Incidental[bool]] = False  # sample from the file even if it would fit in memory
    # without a task, the share of episodes to keep from training, for mylib evaluate to judge by
    held_out: Annotated[Fraction, _NO_TASK] = 0.2
    # the units of a file's actions, if it does not say: the env's own, or scaled from -1 to 1
    action_units: Training[Literal["env", "scaled"] | None] = None
    # without a task, the env's bounds: LOW HIGH, or every low and then every high
    action_bounds: Annotated[tuple[float, ...], _NO_TASK] = ()

    def describe_task(self) -> str:
        """Without a task, the file's name stands for it."""
        file = self.load_buffer_name
        return self.task or (Path(file).resolve().stem if file else "")

    def check_before_starting(self, resumes: bool) -> None:
        super().check_before_starting(resumes)
        if (self.watch or self.record or self.render) and not self.task:
            raise UsageError("--watch, --record and --render need an env to play in: add --task.")

    def read_dataset(self, env: gym.Env[Any, Any] | None) -> Dataset:
        wanted = Origin()
        if env is not None:
            wanted = Origin(self.task, env.observation_space, env.action_space)
        buffer = load_for(
            self.load_buffer_name, self.lazy or None, wanted, self.action_units, self.action_bounds
        )
        try:
            return Dataset.split(buffer, self.held_out if env is None else 0)
        except UsageError as error:
            raise UsageError(f"{error}. Use --held-out 0 to train on every row.") from None
