"""When a trainer saves itself, and how it goes on from there."""

import os
import random
import signal
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path
from mylib.core.plain import from_plain, to_plain
from mylib.data import resuming
from mylib.policy.staging import device_of
from mylib.trainer import checkpoint_files as files
from mylib.trainer.interrupts import Interrupts

if TYPE_CHECKING:
    from mylib.trainer.base import Trainer


class Checkpoints:
    """Give it to a trainer, which saves itself in `folder` and goes on from what it finds there.

    It saves at the start, at the end, every so many seconds, and when it is halted or gets SIGINT
    or SIGTERM. The folder is locked until `close`, or the end of a `with` block.

    Args:
        seconds: between periodic saves, or None for none.
        keep: how many of the latest checkpoints stay.
        always_save_buffer: a large buffer is otherwise saved only when training is halted.
        refill_steps: the most steps that are played to refill a buffer that was not saved.
        snapshot_epochs: above 0, also keep the weights after every so many epochs, for good.
        extras: objects of your own with `get_state` and `set_state`, by name, to save as well.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        seconds: float | None = 60.0,
        keep: int = 2,
        *,
        always_save_buffer: bool = False,
        refill_steps: int = 50_000,
        snapshot_epochs: int = 0,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        if min(seconds or 0, refill_steps, snapshot_epochs) < 0 or keep < 1:
            raise UsageError("keep must be 1 or more, and a checkpoint's other counts 0 or more")
        self.folder, self._extras = Path(folder), dict(extras or {})
        self._seconds, self._keep, self._always_save_buffer = seconds, keep, always_save_buffer
        self._refill_steps, self._snapshot_epochs = refill_steps, snapshot_epochs
        self._interrupts, self._saved_at = Interrupts(), time.monotonic()
        self._seconds_saving = 0.0
        self._lock = files.lock(self.folder)
        try:  # now, so that a damaged one is refused before anything else is written
            latest = [*files.numbered(self.folder).values()][-1:]
            self._found = [(file, files.read(file)) for file in latest]
        except BaseException:
            self.close()
            raise
        self.resumes = bool(self._found)

    def close(self) -> None:
        self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _after_step(self, trainer: "Trainer", halted: bool, received: int | None) -> None:
        """`received` is a signal. If no `halt_fn` has answered it, it ends the program."""
        is_due = self._seconds is not None and time.monotonic() - self._saved_at >= self._seconds
        if is_due or halted or received:
            self._save(trainer, with_buffer=halted or bool(received))
        if received and not halted:
            raise KeyboardInterrupt if received == signal.SIGINT else SystemExit(128 + received)

    def _after_epoch(self, trainer: "Trainer", is_last: bool) -> None:
        if self._snapshot_epochs and trainer.epoch % self._snapshot_epochs == 0:
            with atomic_path(self.folder / f"policy-{trainer.epoch:04}.pth") as partial:
                torch.save(trainer.policy.state_dict(), partial)
        if is_last:
            self._save(trainer)

    def _save(self, trainer: "Trainer", with_buffer: bool = False) -> None:
        began = time.monotonic()
        trainer.logger.flush()
        content = {
            "kind": _kind(trainer),
            "weights": trainer.policy.state_dict(),
            "parts": {name: part.get_state() for name, part in _parts(trainer).items()},
            "episodes": {
                n: resuming.episodes_state(one) for n, one in _collectors(trainer).items()
            },
            "extras": to_plain({name: part.get_state() for name, part in self._extras.items()}),
            "random": _random_states(),
        }
        for even_if_large in [True] * (with_buffer or self._always_save_buffer) + [False]:
            try:
                data = trainer._data_state(even_if_large)
                files.write(self.folder, content | {"data": data}, self._keep)
                break
            except (OSError, RuntimeError) as error:  # torch wraps a failed write in the second
                what = "its whole buffer" if even_if_large else "a checkpoint; the last one is kept"
                cause = error.__context__ if isinstance(error.__context__, OSError) else error
                warnings.warn(f"Could not save {what}: {cause}", stacklevel=1)
        self._saved_at = time.monotonic()
        self._seconds_saving += self._saved_at - began

    def _restore(self, trainer: "Trainer") -> bool:
        if not self._found:
            return False
        file, content = self._found.pop()
        try:
            if content["kind"] != _kind(trainer):
                raise ValueError(f"it is for {content['kind']}, and this is {_kind(trainer)}")
            trainer.policy.load_state_dict(content["weights"])
            has_rows = trainer._set_data_state(content["data"])
            for name, part in _parts(trainer).items():
                part.set_state(content["parts"][name])
            for name, part in self._extras.items():
                part.set_state(from_plain(content["extras"][name]))
        except (KeyError, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:300]
            raise UsageError(f"{file} does not fit this trainer: {cause}") from error
        trainer.logger._continue()
        lost = {
            name: resuming.restore_episodes(
                one, content["episodes"][name], device_of(trainer.policy)
            )
            for name, one in _collectors(trainer).items()
        }
        _set_random_states(content["random"])
        notes = [f"Going on from {file.name}, at step {trainer.env_step:,}."]
        if lost.get("train"):
            notes += [f"{lost['train']} envs could not be restored, and start new episodes."]
        refills = not has_rows and trainer._has_work()
        if steps := refills and min(content["data"]["length"], self._refill_steps):
            notes += [f"The buffer was not saved: refilling it with {steps:,} steps."]
        elif "train" in lost and len(trainer.train_collector.buffer):  # type: ignore[union-attr]
            notes += ["The buffer was restored."]
        if trainer.verbose:
            print(*notes, flush=True)
        trainer._refill(steps)
        self._saved_at = time.monotonic()
        return True


def _parts(trainer: "Trainer") -> dict[str, Any]:
    return {"policy": trainer.policy, "trainer": trainer, "logger": trainer.logger}


def _collectors(trainer: "Trainer") -> dict[str, Any]:
    both = {"train": trainer.train_collector, "test": trainer.test_collector}
    return {name: collector for name, collector in both.items() if collector is not None}


def _kind(trainer: "Trainer") -> str:
    envs = [f"{one.env_num} {name} envs" for name, one in _collectors(trainer).items()]
    return ", ".join([type(trainer).__name__, type(trainer.policy).__name__, *envs])


def _random_states() -> dict[str, Any]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    numpy = to_plain(np.random.get_state(legacy=False))
    return {
        "python": random.getstate(),
        "numpy": numpy,
        "torch": torch.get_rng_state(),
        "cuda": on_gpus,
    }


def _set_random_states(states: dict[str, Any]) -> None:
    random.setstate(states["python"])
    np.random.set_state(from_plain(states["numpy"]))
    torch.set_rng_state(states["torch"].clone())
    if torch.cuda.is_initialized():
        torch.cuda.set_rng_state_all(
            [one.clone() for one in states["cuda"][: torch.cuda.device_count()]]
        )
