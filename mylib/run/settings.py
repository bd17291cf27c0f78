"""The settings that every training script has."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar, get_args, get_type_hints

import gymnasium as gym
import torch

from mylib.core.errors import UsageError
from mylib.env import MaskFromInfo, make_env


@dataclass(frozen=True)
class _Rule:
    text: str
    holds: Callable[[float], bool]


_Number = TypeVar("_Number", int, float)
_FINITE = _Rule("a finite number", lambda x: abs(x) < math.inf)

# Annotations that `parse_settings` enforces, as in `batch_size: Positive[int]`.
Positive = Annotated[_Number, _Rule("above 0", lambda x: x > 0)]
NonNegative = Annotated[_Number, _Rule("0 or more", lambda x: x >= 0)]
Fraction = Annotated[float, _Rule("from 0 to 1", lambda x: 0 <= x <= 1)]
_Seed = Annotated[int, _Rule("from 0 to 2**32 - 1", lambda x: 0 <= x < 2**32)]

# These say where a run goes, what it writes or when it gives up, and not how it learns.
INCIDENTAL = {
    *("preset", "config", "logdir", "run_dir", "logger", "wandb_project", "resume_id"),
    *("checkpoint_seconds", "always_save_buffer", "snapshot_epochs", "early_stop", "max_minutes"),
    *("watch", "render", "record", "record_steps", "visits", "save_buffer_name", "ray_address"),
}


def _default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class RunSettings:
    """Subclass this with a script's own settings, and read them with `parse_settings`."""

    task: str = ""  # the env's id
    seed: _Seed = 0  # fixes the whole run
    preset: str | None = None  # a named set of settings, used in place of the task's recipe
    config: str | None = None  # a run's config.json, whose settings to repeat
    device: str = field(default_factory=_default_device)  # cpu, cuda or cuda:N
    compile: bool = False  # run updates through torch.compile, and its CUDA graphs on a GPU
    threads: Positive[int] | None = None  # for torch; by default, one per usable core
    logdir: str = "log"  # the run directory is made under this
    run_dir: str | None = None  # or else is this one; a run that is already there goes on
    checkpoint_seconds: NonNegative[float] | None = 60.0  # between checkpoints
    always_save_buffer: bool = False  # save a large buffer in each, and not only when stopped
    snapshot_epochs: NonNegative[int] = 0  # above 0, keep the weights after every so many epochs
    logger: Literal["tensorboard", "wandb"] = "tensorboard"  # wandb also writes TensorBoard's files
    wandb_project: str | None = None  # the project to log to
    resume_id: str | None = None  # the wandb run to log to
    resume_path: str | None = None  # weights to start from, with the settings saved beside them
    epoch: NonNegative[int] = 100  # the most epochs to train for
    early_stop: bool = True  # --no-early-stop trains for every epoch, and tests after each
    max_minutes: Positive[float] | None = None  # end in time to have written everything by then
    test_num: Positive[int] = 10  # episodes in a test
    max_test_steps: Positive[int] = 27_000  # a test episode is cut off at this length
    watch: bool = False  # play the policy in --resume-path, and do not train
    render: NonNegative[float] = 0.0  # above 0, play in a window with this many seconds per step
    record: str | None = None  # film one episode of the policy to this .gif
    record_steps: Positive[int] = 2000  # the longest film


@dataclass(frozen=True)
class GymSettings(RunSettings):
    """For scripts that take any gymnasium env, one of your own (`--task module:Id`) included."""

    env_kwargs: str = "{}"  # keywords for the env, as JSON: '{"is_slippery": false}'
    mask_key: str | None = None  # where the env's info has a mask of legal actions, if it does

    def make_env(self, **options: Any) -> gym.Env[Any, Any]:
        """One env of the task, with `env_kwargs` and then `options` for its keywords."""
        env = make_env(self.task, **{**self.env_options(), **options})
        return MaskFromInfo(env, self.mask_key) if self.mask_key else env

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


@dataclass(frozen=True)
class OfflineSettings(RunSettings):
    """For scripts that learn from a file. Without a task, they judge by held-out episodes."""

    task: str = ""  # the env to test on; without one, the last weights are saved
    load_buffer_name: str = ""  # an HDF5 file, a .pkl of your own, or a Minari dataset
    lazy: bool = False  # sample from the file even if it would fit in memory
    held_out: Fraction = 0.1  # without a task, the share of episodes to report the loss on


def stop_fn_for(settings: RunSettings, *goals: float | None) -> Callable[[float], bool]:
    """A trainer's `stop_fn` for the first of `goals` that is set, unless `--no-early-stop`."""
    goal = next((one for one in goals if one is not None), None)
    return lambda reward: settings.early_stop and goal is not None and reward >= goal


def check_ranges(settings: Any) -> None:
    """Refuse a number that is not finite, or that breaks the rule in its annotation."""
    for name, kind in get_type_hints(type(settings), include_extras=True).items():
        values = getattr(settings, name)
        for value in values if isinstance(values, tuple | list) else (values,):
            for rule in [_FINITE, *_rules_in(kind)] if isinstance(value, int | float) else ():
                if not rule.holds(value):
                    raise UsageError(
                        f"--{name.replace('_', '-')} must be {rule.text}, got {value}."
                    )


def _rules_in(kind: Any) -> list[_Rule]:
    if isinstance(kind, _Rule):
        return [kind]
    return [rule for part in get_args(kind) for rule in _rules_in(part)]
