"""The settings that every training script has."""

import json
import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import torch

from mylib.core.errors import UsageError


def _default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class RunSettings:
    """Subclass this with a script's own settings, and read them with `parse_settings`."""

    task: str = ""  # the env's id
    seed: int = 0  # fixes the whole run
    preset: str | None = None  # a named set of settings, used in place of the task's recipe
    config: str | None = None  # a run's config.json, whose settings to repeat
    device: str = field(default_factory=_default_device)  # cpu, cuda or cuda:N
    threads: int | None = None  # for torch; by default, one per usable core
    logdir: str = "log"  # the run directory is made under this
    logger: Literal["tensorboard", "wandb"] = "tensorboard"  # wandb also writes TensorBoard's files
    wandb_project: str | None = None  # the project to log to
    resume_id: str | None = None  # the wandb run to log to
    resume_path: str | None = None  # weights to start from, with the settings saved beside them
    epoch: int = 100  # the most epochs to train for
    early_stop: bool = True  # --no-early-stop trains for every epoch, and tests after each
    max_minutes: float | None = None  # end in time to have written everything by then
    test_num: int = 10  # episodes in a test
    max_test_steps: int = 27_000  # a test episode is cut off at this length
    watch: bool = False  # play the policy in --resume-path, and do not train
    render: float = 0.0  # if above 0, play in a window, and pause this many seconds per step
    record: str | None = None  # film one episode of the policy to this .gif
    record_steps: int = 2000  # the longest film

    def __post_init__(self) -> None:
        """Check numbers by the conventions of their names, which covers a subclass's too."""
        for setting in fields(self):
            name, values = setting.name, getattr(self, setting.name)
            for value in values if isinstance(values, tuple) else (values,):
                if isinstance(value, int | float) and (rule := _broken_rule(name, value)):
                    raise UsageError(f"--{name.replace('_', '-')} must be {rule}, got {value}.")


@dataclass(frozen=True)
class GymSettings(RunSettings):
    """For scripts that take any gymnasium env, one of your own (`--task module:Id`) included."""

    env_kwargs: str = "{}"  # keywords for the env, as JSON: '{"is_slippery": false}'

    def env_options(self) -> dict[str, Any]:
        """`env_kwargs`, parsed."""
        try:
            options = json.loads(self.env_kwargs)
        except (ValueError, RecursionError):
            options = None
        if not isinstance(options, dict):
            raise UsageError(
                f"--env-kwargs must be a JSON object such as '{{\"size\": 5}}', "
                f"got {self.env_kwargs[:80]!r}."
            )
        return options


def _broken_rule(name: str, value: float) -> str | None:
    words = set(name.split("_"))
    if isinstance(value, float) and not math.isfinite(value):
        return "a finite number"
    if "reward" in words:
        return None
    if name == "seed":
        return None if 0 <= value < 2**32 else "from 0 to 2**32 - 1"
    if isinstance(value, float) and words & {"eps", "gamma"}:
        return None if 0 <= value <= 1 else "from 0 to 1"
    counts = {"num", "size", "sizes", "stack", "threads", "collect", "minutes"}
    if words & counts or name in ("max_test_steps", "record_steps", "step_per_epoch"):
        return None if value > 0 else "above 0"
    return None if value >= 0 else "0 or more"
