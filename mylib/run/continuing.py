"""Resuming a run in its own directory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path
from mylib.run.clock import Clock
from mylib.run.outputs.episodes import EPISODES_NAME, EpisodeLogger, best_test_mean
from mylib.run.settings.base import RunSettings
from mylib.run.settings.config_file import (
    CONFIG_NAME,
    RESULT_NAME,
    learning_changes,
    read_json,
    saved_settings,
)
from mylib.run.settings.roles import flag
from mylib.run.weights import WEIGHTS_NAME
from mylib.trainer import Checkpoints
from mylib.trainer.testing import Score


def open_checkpoints(folder: Path, settings: RunSettings) -> Checkpoints:
    checkpoints = Checkpoints(
        folder,
        settings.checkpoint_seconds,
        always_save_buffer=settings.always_save_buffer,
        snapshot_epochs=settings.snapshot_epochs,
    )
    if checkpoints.resumes and checkpoints.best is None:
        # Beside a checkpoint of format 1, only the episodes tell of a best that came after it.
        reward, reward_std = best_test_mean(folder / EPISODES_NAME)
        checkpoints.best = Score(reward, reward_std) if reward > Score().reward else None
    return checkpoints


def check_can_go_on(checkpoints: Checkpoints, settings: RunSettings, algorithm: str) -> None:
    """Refuse other settings than the run's own, and a new run on top of an old one's results."""
    folder = checkpoints.folder
    if not checkpoints.resumes:
        has_result = (folder / RESULT_NAME).exists()
        is_foreign = (folder / WEIGHTS_NAME).exists() and not (folder / CONFIG_NAME).exists()
        if is_foreign or (has_result and read_json(folder / RESULT_NAME).get("env_step")):
            raise UsageError(
                f"{folder} has a run's results, but no checkpoint. Choose another --run-dir, and "
                "start from its weights with --resume-path."
            )
        return
    config = read_json(folder / CONFIG_NAME)
    saved = saved_settings(folder / CONFIG_NAME)
    for name, (old, new) in learning_changes(saved, settings).items():
        raise UsageError(
            f"The run in {folder} has {flag(name)} {old}, and cannot resume with {new!r}. "
            "Give its own value, or another --run-dir."
        )
    if (trained := config.get("algorithm", algorithm)) != algorithm:
        raise UsageError(
            f"The run in {folder} trains {trained}, and cannot resume as {algorithm}. Use its own "
            "script, or another --run-dir."
        )


class RunState:
    """The part of a checkpoint that holds a run's clock, and its place in episodes.csv."""

    def __init__(
        self, folder: Path, episodes: EpisodeLogger, clock: Clock, write_config: Callable[[], None]
    ) -> None:
        self._folder, self._episodes, self._clock = folder, episodes, clock
        self._write_config, self.is_restored = write_config, False

    def get_state(self) -> dict[str, Any]:
        best = self._folder / WEIGHTS_NAME
        return {
            "seconds": self._clock.total(),
            "episodes": self._episodes.position(),
            "best_file": np.fromfile(best, np.uint8) if best.exists() else None,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._clock.earlier = state["seconds"]
        self._episodes.rewind(state["episodes"])
        if not (best := self._folder / WEIGHTS_NAME).exists():  # or else it may be a later best
            _put_back(best, state)
        (self._folder / RESULT_NAME).unlink(missing_ok=True)
        self._write_config()  # only now, as a checkpoint that did not fit must change nothing
        self.is_restored = True


def _put_back(best: Path, state: dict[str, Any]) -> None:
    if state.get("best_file") is not None:
        with atomic_path(best) as partial:
            partial.write_bytes(state["best_file"])
    elif state.get("best_weights") is not None:  # format 1
        with atomic_path(best) as partial:
            torch.save(state["best_weights"], partial)
