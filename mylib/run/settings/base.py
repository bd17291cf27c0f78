"""The settings that every training script has."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal, Protocol, TypeVar

import gymnasium as gym
import torch

from mylib.core.errors import UsageError
from mylib.data import Collector
from mylib.data.collect.measures import Measure, parse_measures
from mylib.env import MaskFromInfo, make_env
from mylib.env.named_wrappers import wrapped
from mylib.logger.wandb import require_login
from mylib.run.datasets import Dataset
from mylib.run.outputs.video import check_film_path
from mylib.run.settings.roles import (
    Incidental,
    Needs,
    NonNegative,
    Output,
    Positive,
    Range,
    Role,
    Training,
    needs,
    no_effect,
)
from mylib.run.weights import WEIGHTS_NAME, weights_file

Step = Callable[[Collector], None]  # of a run's finish; it is given the collector that tests

_Made = TypeVar("_Made")
_Seed = Annotated[int, Range("from 0 to 2**32 - 1", lambda x: 0 <= x < 2**32)]
_WANDB = needs("logger", "wandb")
_NO_RUN_DIR = Needs("a run without --run-dir or --watch", lambda s: not (s.run_dir or s.watch))
_LOGS = Needs("a run without --watch", lambda s: not s.watch)
_EVALUATES = Needs(
    "--watch without --save-buffer-name",
    lambda s: not (s.watch and asdict(s).get("save_buffer_name")),
)


class StartedRun(Protocol):
    """What a warm-up needs of a `Run`."""

    resumes: bool

    def pretrain(self, updates: Iterable[dict[str, float]]) -> None: ...


def _default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class RunSettings:
    """Subclass this with a script's own settings, and read them with `parse_settings`."""

    task: str = ""  # the env's id
    seed: _Seed = 0  # the random seed, which fixes the whole run on the same machine and versions
    # a name for this variant, by which reports group and label it
    tag: Annotated[str | None, _LOGS] = None
    # a named set of settings, used in place of the task's recipe
    preset: Incidental[str | None] = None
    config: Annotated[str | None, Role.CALL] = None  # a run's config.json, whose settings to repeat
    # the device to train on: cpu, cuda or cuda:N
    device: Annotated[str, Role.CALL] = field(default_factory=_default_device)
    # plain runs the policy's own methods for every update; auto picks faster code where it can
    engine: Training[Incidental[Literal["auto", "plain"]]] = "auto"
    # run updates through torch.compile, and its CUDA graphs on a GPU
    compile: Training[Incidental[bool]] = False
    # torch's threads; by default, one for each usable core
    threads: Incidental[Positive[int] | None] = None
    logdir: Annotated[str, Role.OUTPUT, _NO_RUN_DIR] = "log"  # the run directory is made under this
    # the run directory itself; a run that is already there resumes
    run_dir: Annotated[str | None, Role.CALL] = None
    # seconds between checkpoints; auto is 60, or longer if saving would take over 2% of the time
    checkpoint_seconds: Training[Incidental[NonNegative[float] | Literal["auto"] | None]] = "auto"
    # stop if the disk has no room for the buffer, in place of saving checkpoints without it
    always_save_buffer: Training[Incidental[bool]] = False
    # keep the weights after every so many epochs; 0 keeps none
    snapshot_epochs: Training[Incidental[NonNegative[int]]] = 0
    # where to log; wandb also writes TensorBoard's files
    logger: Annotated[Literal["tensorboard", "wandb"], Role.OUTPUT, _LOGS] = "tensorboard"
    # the wandb project to log to
    wandb_project: Annotated[str | None, Role.INCIDENTAL, _LOGS, _WANDB] = None
    resume_id: Annotated[str | None, Role.OUTPUT, _LOGS, _WANDB] = None  # the wandb run to log to
    resume_path: str | None = None  # weights to start from, with the settings saved beside them
    epoch: Training[Incidental[NonNegative[int]]] = 100  # the most epochs to train for
    # stop at the goal; --no-early-stop trains for every epoch, and tests after each
    early_stop: Training[Incidental[bool]] = True
    # stop in time to have written everything by then
    max_minutes: Annotated[Positive[float] | None, Role.TIME_LIMIT, _LOGS] = None
    test_num: Positive[int] = 10  # episodes in a test
    max_test_steps: Positive[int] = 27_000  # a test episode is cut off at this length
    watch: Output[bool] = False  # play the policy in --resume-path, and do not train
    # play in a window, with this many seconds per step; 0 opens none
    render: Annotated[NonNegative[float], Role.CALL, _EVALUATES] = 0.0
    record: Output[str | None] = None  # record a video of one episode to this .gif
    # the most steps in a recorded video
    record_steps: Annotated[Positive[int], Role.INCIDENTAL, needs("record")] = 2000

    given = frozenset[str]()  # not a setting: the names of those that flags have set

    def trains(self) -> bool:
        """Whether the settings that are marked `Training` have an effect."""
        return not self.watch

    def describe_task(self) -> str:
        """What the run's directory, charts and logs are named after."""
        return self.task

    def info_measures(self) -> list[Measure]:
        """What to log of each episode's `info`."""
        return []

    def check_before_starting(self, resumes: bool) -> None:
        """Refuse at once what would otherwise fail after the envs are made, or after training."""
        _check_device(self.device)
        self.info_measures()
        if self.watch and self.run_dir:
            raise UsageError("--run-dir trains. To watch that run, give it as --resume-path.")
        if self.resume_path and not resumes:
            weights_file(self.resume_path)
        elif self.watch:
            raise UsageError(f"--watch needs a policy: add --resume-path RUN/{WEIGHTS_NAME}.")
        if self.record:
            check_film_path(self.record)
        if self.logger == "wandb" and not self.watch:
            require_login()

    def finishing_steps(self) -> list[Step]:
        """Functions that are given the test collector after training, or after watching.

        After training, its policy still has the last weights, and not yet the best.
        """
        return []

    def read_dataset(self, env: gym.Env[Any, Any] | None) -> Dataset:
        """The rows that `Run.load_buffer` divides up."""
        raise UsageError("These settings name no file to learn from: subclass OfflineSettings.")

    def refuse(self, *names: str, needs: str) -> None:
        """Refuse these settings if flags gave them, for a need that shows only in the env or data.

        `needs` completes the sentence "The flag needs ...".
        """
        for name in self.given.intersection(names):
            raise no_effect(name, needs)


@dataclass(frozen=True)
class GymSettings(RunSettings):
    """For scripts that take any gymnasium env, one of your own (`--task module:Id`) included."""

    # keywords for the env, as JSON: '{"is_slippery": false}'
    env_kwargs: Annotated[str, needs("task")] = "{}"
    # the key under which the env's info has a mask of legal actions
    mask_key: Annotated[str | None, needs("task")] = None
    # gymnasium wrappers, innermost first: FlattenObservation 'module:Own(size=4)'
    wrappers: Annotated[tuple[str, ...], needs("task")] = ()
    # entries of info to log for each episode, by their sum, mean, min, max or last: cost:sum,x:max
    log_info: Annotated[Incidental[str | None], needs("task")] = None

    def info_measures(self) -> list[Measure]:
        return parse_measures(self.log_info or "")

    def make_env(self, **options: Any) -> gym.Env[Any, Any]:
        """One env of the task, with `env_kwargs` and then `options` for its keywords, wrapped."""
        env = make_env(self.task, **{**self.env_options(), **options})
        for wrapper in self.wrappers:
            env = wrapped(env, wrapper)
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


def stop_fn_for(settings: RunSettings, *goals: float | None) -> Callable[[float], bool]:
    """A trainer's `stop_fn` for the first of `goals` that is set, unless `--no-early-stop`."""
    goal = next((one for one in goals if one is not None), None)
    if goal is None and settings.early_stop:
        stopping = ("early_stop", "stop_count", "confirm_episodes")
        settings.refuse(*stopping, needs="--stop-reward, as this task has no goal of its own")
    return lambda reward: settings.early_stop and goal is not None and reward >= goal


def class_for(given: type[_Made] | None, usual: type[_Made]) -> type[_Made]:
    """The class that a script names, if it is the one that the settings ask for, or a subclass."""
    if not issubclass(given := given or usual, usual):
        raise UsageError(f"These settings need a {usual.__name__}, which {given.__name__} is not.")
    return given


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
