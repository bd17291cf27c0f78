"""Going on with a run in its own directory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path
from mylib.net.weights import read_state_dict
from mylib.run.clock import Clock
from mylib.run.config_file import CONFIG_NAME, RESULT_NAME, learning_changes, read_json
from mylib.run.episodes import EpisodeLogger
from mylib.run.roles import flag
from mylib.run.settings import RunSettings
from mylib.run.weights import WEIGHTS_NAME
from mylib.trainer import Checkpoints


def open_checkpoints(folder: Path, settings: RunSettings) -> Checkpoints:
    return Checkpoints(
        folder,
        settings.checkpoint_seconds,
        always_save_buffer=settings.always_save_buffer,
        snapshot_epochs=settings.snapshot_epochs,
    )


def check_can_go_on(checkpoints: Checkpoints, settings: RunSettings) -> None:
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
    saved = read_json(folder / CONFIG_NAME).get("settings", {})
    for name, (old, new) in learning_changes(saved, settings).items():
        raise UsageError(
            f"The run in {folder} has {flag(name)} {old}, and cannot resume with {new!r}. "
            "Give its own value, or another --run-dir."
        )


class RunState:
    """The part of a checkpoint that puts a run's files back as they were when it was saved."""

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
            "best_weights": read_state_dict(best) if best.exists() else None,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self._clock.earlier = state["seconds"]
        self._episodes.rewind(state["episodes"])
        if state["best_weights"] is not None:
            with atomic_path(self._folder / WEIGHTS_NAME) as partial:
                torch.save(state["best_weights"], partial)
        (self._folder / RESULT_NAME).unlink(missing_ok=True)
        self._write_config()  # only now, as a checkpoint that did not fit must change nothing
        self.is_restored = True
