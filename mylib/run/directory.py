"""A run's directory: making and locking it, its config and logs, resuming in it, its results."""

import itertools
import math
import re
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from mylib.core.errors import UsageError, require_keys
from mylib.core.files import atomic_path
from mylib.data.collect.measures import parse_measures
from mylib.policy import BasePolicy
from mylib.run.datasets import Dataset
from mylib.run.outputs.curve import draw_curve, draw_losses
from mylib.run.outputs.episodes import EPISODES_NAME, EpisodeLogger, best_test_mean
from mylib.run.outputs.logs import open_tensorboard, open_wandb
from mylib.run.process import Clock
from mylib.run.saved_policy import BestPolicy
from mylib.run.settings import config_file
from mylib.run.settings.base import RunSettings
from mylib.run.settings.config_file import CONFIG_NAME, RESULT_NAME, read_json, write_json
from mylib.run.settings.roles import flag
from mylib.run.used_episodes import USED_NAME, UsedEpisodes, read_used, write_used
from mylib.run.weights import WEIGHTS_NAME
from mylib.trainer import Checkpoints
from mylib.trainer.base import Trainer
from mylib.trainer.testing import Score


class RunDirectory:
    """Locked until its `checkpoints` are closed. They hold its state as well as the trainer's."""

    best: BestPolicy  # from `open` on
    episodes: EpisodeLogger  # likewise

    def __init__(self, path: Path, settings: RunSettings, algorithm: str, clock: Clock) -> None:
        self.path, self._settings, self._algorithm, self._clock = path, settings, algorithm, clock
        self._is_ours = False  # a checkpoint that does not fit must change nothing
        self.checkpoints = checkpoints = Checkpoints(
            path,
            settings.checkpoint_seconds,
            always_save_buffer=settings.always_save_buffer,
            snapshot_epochs=settings.snapshot_epochs,
            extras={"run": self},
        )
        if checkpoints.resumes and checkpoints.best is None:
            # Beside a checkpoint of format 1, only the episodes tell of a best that came after it.
            reward, reward_std = best_test_mean(path / EPISODES_NAME)
            checkpoints.best = Score(reward, reward_std) if reward > Score().reward else None

    def check_can_resume(self) -> None:
        """Refuse other settings than the run's own, and a new run on an old one's results."""
        folder, algorithm = self.path, self._algorithm
        if not self.checkpoints.resumes:
            has_result = (folder / RESULT_NAME).exists()
            is_foreign = (folder / WEIGHTS_NAME).exists() and not (folder / CONFIG_NAME).exists()
            if is_foreign or (has_result and read_json(folder / RESULT_NAME).get("env_step")):
                raise UsageError(
                    f"{folder} has a run's results, but no checkpoint. Choose another --run-dir, "
                    "and start from its weights with --resume-path."
                )
            return
        config = read_json(folder / CONFIG_NAME)
        saved = config_file.saved_settings(folder / CONFIG_NAME)
        for name, (old, new) in config_file.learning_changes(saved, self._settings).items():
            raise UsageError(
                f"The run in {folder} has {flag(name)} {old}, and cannot resume with {new!r}. "
                "Give its own value, or another --run-dir."
            )
        if parse_measures(logged := saved.get("log_info") or "") != self._settings.info_measures():
            raise UsageError(
                f"The run in {folder} has --log-info {logged or None}, and so have the columns of "
                f"its {EPISODES_NAME}. Give its own value, or another --run-dir."
            )
        if (trained := config.get("algorithm", algorithm)) != algorithm:
            raise UsageError(
                f"The run in {folder} trains {trained}, and cannot resume as {algorithm}. Use its "
                "own script, or another --run-dir."
            )

    def open(self, policy: BasePolicy, cleanup: ExitStack) -> EpisodeLogger:
        """Begin the files of a run that trains `policy`, and return its logger."""
        settings, path, resumes = self._settings, self.path, self.checkpoints.resumes
        self.best = BestPolicy(path, policy)
        self.checkpoints.save_weights = self.best.save_weights
        if not resumes:
            if (path / RESULT_NAME).exists():  # of a try that ended before its first step
                self.best.weights.unlink(missing_ok=True)
            self._begin()
        if settings.logger == "wandb":
            name = f"{settings.describe_task()}__{self._algorithm}__{settings.seed}__{path.name}"
            options = dict(project=settings.wandb_project, name=name, config=asdict(settings))
            logger = open_wandb(path, cleanup, settings.resume_id, **options)
        else:
            logger = open_tensorboard(path, cleanup)
        if settings.run_dir and not resumes:  # an earlier try may have logged its warm-up
            logger.skip_logged_steps()
        measures, file = [one.name for one in settings.info_measures()], path / EPISODES_NAME
        self.episodes = EpisodeLogger(logger, file, self._clock.total, resumes, measures)
        cleanup.callback(self.episodes.close)
        self._is_ours = not resumes
        return self.episodes

    def note_episodes(self, dataset: Dataset) -> None:
        """Record those that the run uses, with any that the weights which it starts from did."""
        if (self.path / USED_NAME).exists() and self.checkpoints.resumes:
            return
        start = self._settings.resume_path
        earlier = (
            read_used(Path(start) if Path(start).is_dir() else Path(start).parent)
            if start
            else None
        )
        write_used(self.path, [UsedEpisodes.of(dataset.whole, dataset.held_out), *(earlier or ())])

    def get_state(self) -> dict[str, Any]:
        best = self.best.weights
        return {
            "seconds": self._clock.total(),
            "episodes": self.episodes.position(),
            "best_file": np.fromfile(best, np.uint8) if best.exists() else None,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        require_keys(state, ("seconds", "episodes", "best_file"), "the run's state")
        self._clock.earlier = state["seconds"]
        self.episodes.rewind(state["episodes"])
        if state["best_file"] is not None and not self.best.weights.exists():  # it may be newer
            with atomic_path(self.best.weights) as partial:
                partial.write_bytes(state["best_file"])
        self._begin()
        self._is_ours = True

    def write_results(
        self, result: dict[str, Any], trainer: Trainer | None, games: dict[str, Any] | None
    ) -> None:
        """`games` are those of the final evaluation."""
        if not self._is_ours:
            return
        with ExitStack() as outputs:  # last to first, and each even if another cannot be written
            if trainer:
                outputs.callback(self._plot, result, trainer, games)
            if trainer and not self.best.manifest.exists():
                outputs.callback(self.best.describe)
            outputs.callback(write_json, self.path / RESULT_NAME, result)
            if trainer and not math.isfinite(
                trainer.best_reward
            ):  # the latest weights are the best guess
                outputs.callback(self.best.save_weights, trainer.policy, self.best.weights)

    def _begin(self) -> None:
        (self.path / RESULT_NAME).unlink(missing_ok=True)
        config_file.write_config(self.path, self._settings, self._algorithm)

    def _plot(self, result: dict[str, Any], trainer: Trainer, games: dict[str, Any] | None) -> None:
        if games:
            self.episodes.note("final", games, trainer.env_step)
        title = f"{self._algorithm} on {self._settings.describe_task()}, seed {self._settings.seed}"
        if trainer.train_collector or trainer.test_collector:
            unit = "environment steps" if trainer.train_collector else "rows trained on"
            draw_curve(self.path / EPISODES_NAME, self.path / "curve.png", title, unit)
        else:
            draw_losses(trainer.history, self.path / "curve.png", title)
        result["seconds"] = round(self._clock.total(), 1)
        write_json(self.path / RESULT_NAME, result)


def result_of(
    trainer: Trainer | None, games: dict[str, Any] | None, ending: dict[str, str], seconds: float
) -> dict[str, Any]:
    """The content of result.json."""
    epochs = trainer.history if trainer else []
    latest = {key: value for stats in epochs for key, value in stats.items()}
    best = trainer.best_reward if trainer else -math.inf
    is_tested = trainer is not None and trainer.test_collector is not None
    return {
        "format": config_file.FORMAT,
        **ending,
        "best_reward": best if is_tested and math.isfinite(best) else None,
        "last_reward": latest.get("test_reward"),
        "held_out_loss": latest.get("held_out/loss"),
        **({"estimated_value": best} if math.isfinite(best) and not is_tested else {}),
        "final_reward": games["rew"] if games else None,
        "final_reward_std": games["rew_std"] if games else None,
        "final_episodes": games["n/ep"] if games else 0,
        "epoch": trainer.epoch if trainer else 0,
        "env_step": trainer.env_step if trainer else 0,
        "gradient_step": trainer.gradient_step if trainer else 0,
        "seconds": round(seconds, 1),
    }


def task_folder(task: str) -> Path:
    """An id may hold characters that Windows forbids, and must not lead out of a log folder."""
    return Path(*(re.sub(r"[^\w.-]|^\.", "_", part) for part in task.split("/")))


def make_run_directory(logdir: str, task: str, algorithm: str, seed: int) -> Path:
    """A new `<logdir>/<task>/<algorithm>/<seed>/<time>`, with a suffix if that one is taken.

    Args:
        logdir: the folder that holds all runs.
        algorithm: its name.
    """
    parent = Path(logdir, task_folder(task), algorithm, str(seed))
    stamp = time.strftime("%y%m%d-%H%M%S")
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for count in itertools.count(1):
            with suppress(FileExistsError):
                (path := parent / (stamp if count == 1 else f"{stamp}-{count}")).mkdir()
                break
    except OSError as error:
        raise UsageError(
            f"Cannot write under {logdir}: {error}. Choose another --logdir."
        ) from error
    return path
