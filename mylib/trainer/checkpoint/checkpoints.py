"""When a trainer saves itself, and how it resumes."""

import math
import os
import random
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import torch

from mylib.core.errors import UsageError, WriteError
from mylib.core.files import atomic_path
from mylib.core.plain import from_plain, to_plain
from mylib.core.torch_internals import device_of
from mylib.data.buffer import checkpointing
from mylib.policy import BasePolicy
from mylib.trainer.checkpoint import blocks, files
from mylib.trainer.interrupts import Interrupts
from mylib.trainer.testing import Score

if TYPE_CHECKING:
    from mylib.trainer.base import Trainer

BEST_NAME = "best-score.pt"

_SECONDS_WITHOUT_ROWS = 600.0  # after they did not fit, as each try fills the disk for a moment


class Checkpoints:
    """Give it to a trainer, which saves itself in `folder` and resumes from what it finds there.

    It saves at the start, at the end, every so many seconds, when it is halted or gets SIGINT or
    SIGTERM, and when collecting or testing fails. The folder is locked until `close`, or the end
    of a `with` block.

    Args:
        seconds: between periodic saves, or None for none.
        keep: how many of the latest checkpoints stay.
        always_save_buffer: if the disk has no room for the buffer, stop training. Otherwise
            checkpoints leave the buffer out until there is room.
        refill_steps: the most steps that are played to refill a buffer that was left out.
        snapshot_epochs: above 0, also keep the weights after every so many epochs, for good.
        extras: objects of your own with `get_state` and `set_state`, by name, to save as well.

    Attributes:
        resumes: whether the folder holds a checkpoint.
        best: the score of the last policy that `save_best_fn` was given in an earlier process,
            which may be later than the checkpoint.
        save_weights: writes a snapshot of a policy to a path.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        seconds: float | Literal["auto"] | None = "auto",
        keep: int = 2,
        *,
        always_save_buffer: bool = False,
        refill_steps: int = 50_000,
        snapshot_epochs: int = 0,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        seconds = 60.0 if seconds == "auto" else seconds
        if keep < 1 or not all(n >= 0 for n in (seconds or 0, refill_steps, snapshot_epochs)):
            raise UsageError("keep must be 1 or more, and a checkpoint's other counts 0 or more")
        self.folder, self.extras = Path(folder), dict(extras or {})
        self.save_weights: Callable[[BasePolicy, Path], None] = _save_weights
        self._seconds, self._keep, self._always_save_buffer = seconds, keep, always_save_buffer
        self._refill_steps, self._snapshot_epochs = refill_steps, snapshot_epochs
        self.interrupts, self._listening = Interrupts(), ExitStack()
        self._paused: Trainer | None = None  # between two of its epochs
        self._saved_at, self._seconds_saving = time.monotonic(), 0.0
        self._rows_failed_at = -math.inf
        self._blocks = blocks.BlockStore(self.folder)
        self._files_used: dict[Path, set[int]] = {}  # of blocks, by each checkpoint
        self._lock = files.lock(self.folder)
        try:  # now, so that a damaged one is refused before anything else is written
            latest = [*files.numbered(self.folder).values()][-1:]
            self._found = [(file, files.read(file)) for file in latest]
            best_file = self.folder / BEST_NAME
            if not latest:
                best_file.unlink(missing_ok=True)
            best = files.read(best_file) if best_file.exists() else {}
        except BaseException:
            self.close()
            raise
        self.resumes = bool(self._found)
        self.best = Score(**best["score"]) if best else None
        self._unsaved_best = best.get("unsaved")

    def close(self) -> None:
        self._stop_listening()
        self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and (trainer := self._paused):
            self.interrupts.answer = None
            self.rescue(trainer)
        self.close()

    @contextmanager
    def serving(self, trainer: "Trainer") -> Iterator[None]:
        """Surrounds each epoch. Until the next begins, a signal is answered as it arrives."""

        with self.interrupts.deferred():
            self._stop_listening()
            yield
            if trainer._has_work():
                self._listening.enter_context(self.interrupts.deferred())
                self._paused = trainer
                self._answer_at_once(trainer, None)
            elif not trainer._halted:
                self._obey(trainer)

    @contextmanager
    def testing(self, trainer: "Trainer") -> Iterator[None]:
        """Surrounds a test. A signal or an error saves the state from before it, without delay."""
        began = time.monotonic()
        content = self._content(trainer)
        self._seconds_saving += time.monotonic() - began

        try:
            self._answer_at_once(trainer, content)
            yield
        except Exception:
            self.interrupts.answer = None
            self.rescue(trainer, content)
            raise
        finally:
            self.interrupts.answer = None

    @contextmanager
    def saving_best(self, trainer: "Trainer", score: Score) -> Iterator[None]:
        """Surrounds `save_best_fn`, so that the score and the hook's files agree after any kill."""
        unsaved = {
            "weights": trainer.policy.state_dict(),
            "wrapper": tester.wrapper_state() if (tester := trainer.test_collector) else None,
        }
        self._record_best(score, unsaved)
        yield
        self._record_best(score)

    def rescue(self, trainer: "Trainer", content: dict[str, Any] | None = None) -> None:
        """Save while an error is on its way out, which a failure to save must not hide."""
        try:
            self._save(trainer, content)
        except Exception as error:
            warnings.warn(f"The work since the last checkpoint is lost: {error}", stacklevel=1)

    def _answer_at_once(self, trainer: "Trainer", content: dict[str, Any] | None) -> None:
        def answer() -> None:
            self.interrupts.answer = None
            self._save(trainer, content)
            self._obey(trainer)

        self.interrupts.answer = answer
        if self.interrupts.received and self.interrupts.answer is not None:  # it came earlier
            answer()

    def _obey(self, trainer: "Trainer") -> None:
        """After a save, end the program for a signal that no `halt_fn` answers."""
        interrupts = self.interrupts
        if interrupts.received and (
            interrupts.echoed or not (trainer.halt_fn and trainer.halt_fn())
        ):
            self._stop_listening()
            interrupts.end_program()

    def _stop_listening(self) -> None:
        self.interrupts.answer = self._paused = None
        self._listening.close()

    def _after_step(self, trainer: "Trainer") -> bool:
        """Says if training is halted. A signal that no `halt_fn` answers ends the program."""
        received = self.interrupts.received
        halted = bool(trainer.halt_fn and trainer.halt_fn())
        is_due = self._seconds is not None and time.monotonic() - self._saved_at >= self._seconds
        if is_due or halted or received:
            self._save(trainer)
        if (received and not halted) or (halted and self.interrupts.echoed):
            self.interrupts.end_program()
        return halted

    def _after_epoch(self, trainer: "Trainer") -> bool:
        """Says if training is halted, by a signal that came during the test."""
        if self._snapshot_epochs and trainer.epoch % self._snapshot_epochs == 0:
            with trainer._saving_on_error():
                self.save_weights(trainer.policy, self.folder / f"policy-{trainer.epoch:04}.pth")
        halted = bool(self.interrupts.received and trainer.halt_fn and trainer.halt_fn())
        if halted or not trainer._has_work():
            self._save(trainer)
        return halted

    def _record_best(self, score: Score, unsaved: dict[str, Any] | None = None) -> None:
        began = time.monotonic()
        content = {"score": to_plain(score._asdict()), "unsaved": unsaved}
        files.write(self.folder / BEST_NAME, content)
        self._seconds_saving += time.monotonic() - began

    def _content(self, trainer: "Trainer") -> dict[str, Any]:
        """All but the rows, which a test does not change."""
        with suppress(OSError, WriteError):  # the log's next write reports it, after the save
            trainer.logger.flush()
        return {
            "kind": _kind(trainer),
            "weights": trainer.policy.state_dict(),
            "parts": {name: part.get_state() for name, part in _parts(trainer).items()},
            "episodes": {n: one.get_episodes() for n, one in _collectors(trainer).items()},
            "extras": to_plain({name: part.get_state() for name, part in self.extras.items()}),
            "random": _random_states(),
        }

    def _save(self, trainer: "Trainer", content: dict[str, Any] | None = None) -> None:
        began = time.monotonic()
        content = (content or self._content(trainer)) | {"data": trainer._data_state()}
        collector = trainer.train_collector
        is_last = self.interrupts.received or not trainer._has_work()
        if collector is None or (
            not is_last and began - self._rows_failed_at < _SECONDS_WITHOUT_ROWS
        ):
            self._write(content, None, {})
        else:
            rows, large = checkpointing.rows_state(collector.buffer)
            try:
                self._write(content, rows, large)
            except WriteError as error:
                if self._always_save_buffer:
                    raise
                self._write(content, None, {})
                self._rows_failed_at = began
                message = f"{error} Checkpoints leave out the buffer until there is room for it."
                warnings.warn(message, stacklevel=1)
        self._saved_at = time.monotonic()
        self._seconds_saving += self._saved_at - began

    def _write(
        self, content: dict[str, Any], rows: Any, large: dict[str, checkpointing.LargeArray]
    ) -> None:
        number = max(files.numbered(self.folder), default=0) + 1
        file = self.folder / f"checkpoint-{number:06}.pt"
        try:
            listings = self._blocks.write(number, large)
            saved = {name: listing.to_plain() for name, listing in listings.items()}
            files.write(file, content | {"rows": rows, "blocks": saved})
            self._blocks.listings, self._files_used[file] = listings, blocks.files_used(saved)
        finally:
            self._prune()

    def _prune(self) -> None:
        """Older checkpoints, the blocks that only they use, and whatever a kill has left."""
        present = [*files.numbered(self.folder).values()]
        stale = [f".{name}*.partial.*" for name in ("checkpoint-", "rows-")]
        for file in (*present[: -self._keep], *(f for s in stale for f in self.folder.glob(s))):
            file.unlink(missing_ok=True)
            self._files_used.pop(file, None)
        for file in {*present[-self._keep :]} - self._files_used.keys():
            with suppress(UsageError):  # a damaged one needs no blocks
                self._files_used[file] = blocks.files_used(files.read(file)["blocks"])
        self._blocks.prune(set().union(*self._files_used.values()))

    def _restore(self, trainer: "Trainer") -> None:
        if not self._found:
            return
        file, content = self._found.pop()
        collector, rows = trainer.train_collector, content["rows"]
        large = self._blocks.read(content["blocks"])
        try:
            if content["kind"] != _kind(trainer):
                raise ValueError(f"it is for {content['kind']}, and this is {_kind(trainer)}")
            trainer.policy.load_state_dict(content["weights"])
            if collector:
                collector.buffer.reset()
            if collector and rows is not None:
                checkpointing.restore_rows(collector.buffer, rows, large)
            trainer._set_data_state(content["data"])
            for name, part in _parts(trainer).items():
                part.set_state(content["parts"][name])
            self._restore_best(trainer, content["weights"])
            for name, part in self.extras.items():
                part.set_state(from_plain(content["extras"][name]))
        except WriteError:
            raise
        except (KeyError, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:400]
            raise UsageError(f"{file} does not fit this trainer: {cause}") from error
        self._files_used[file] = blocks.files_used(content["blocks"])
        trainer.logger.skip_logged_steps()
        lost = {
            name: one.set_episodes(content["episodes"][name], device_of(trainer.policy))
            for name, one in _collectors(trainer).items()
        }
        _set_random_states(content["random"])
        notes = [f"Going on from {file.name}, at step {trainer.env_step:,}."]
        if lost.get("train"):
            notes += [f"{lost['train']} envs could not be restored, and start new episodes."]
        refills = collector and rows is None and trainer._has_work()
        if steps := min(content["data"]["length"], self._refill_steps) if refills else 0:
            notes += [f"The buffer was not saved: refilling it with {steps:,} steps."]
        elif collector and len(collector.buffer):
            notes += ["The buffer was restored."]
        if trainer.verbose:
            print(*notes, flush=True)
        trainer._refill(steps)
        self._saved_at = time.monotonic()

    def _restore_best(self, trainer: "Trainer", weights: dict[str, Any]) -> None:
        if self.best is None:
            return
        trainer._best = max(self.best, trainer._best, key=lambda score: score.reward)
        if (unsaved := self._unsaved_best) and trainer.save_best_fn:
            trainer.policy.load_state_dict(unsaved["weights"])
            if unsaved["wrapper"] is not None and trainer.test_collector:
                trainer.test_collector.env.set_state(unsaved["wrapper"])
            trainer.save_best_fn(trainer.policy)
            trainer.policy.load_state_dict(weights)
        self._unsaved_best = None
        self._record_best(self.best)


def _save_weights(policy: BasePolicy, file: Path) -> None:
    with atomic_path(file) as partial, partial.open("wb") as stream:
        torch.save(policy.state_dict(), stream)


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
