"""When a trainer saves itself, and how it resumes."""

import math
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self

import torch

from mylib.core.errors import NonFiniteError, UsageError, WriteError, require_keys
from mylib.core.files import atomic_path
from mylib.core.plain import from_plain, to_plain
from mylib.core.stopwatch import Stopwatch
from mylib.data.buffer import checkpointing
from mylib.policy import BasePolicy
from mylib.trainer.checkpoint import contents, file_format
from mylib.trainer.checkpoint.folder import Folder
from mylib.trainer.hooks import Hooks, Resumed, Training
from mylib.trainer.interrupts import Interrupts
from mylib.trainer.testing import Score

BEST_NAME = "best-score.pt"

_LEAST_AUTO_SECONDS = 60.0
_AUTO_SHARE = 0.02  # of the time, at most, goes to periodic saves
_SECONDS_WITHOUT_ROWS = 600.0  # after they did not fit, as each try fills the disk for a moment


class Checkpoints(Hooks):
    """Give it to a trainer, which saves itself in `folder` and resumes from what it finds there.

    It saves at the start, at the end, every so many seconds, when it is halted or gets SIGINT or
    SIGTERM, and when collecting or testing fails. The folder is locked until `close`, or the end
    of a `with` block.

    Args:
        seconds: between periodic saves, or None for none. "auto" is 60, or longer if saving would
            then take over 2% of the time.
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
        interrupts: the signals that it answers, which its owner may watch too.
        saving: counts the `seconds` spent on it.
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
        self._is_auto = seconds == "auto"
        period = _LEAST_AUTO_SECONDS if seconds == "auto" else seconds
        if keep < 1 or not all(n >= 0 for n in (period or 0, refill_steps, snapshot_epochs)):
            raise UsageError("keep must be 1 or more, and a checkpoint's other counts 0 or more")
        self.folder, self.extras = Path(folder), dict(extras or {})
        self.save_weights: Callable[[BasePolicy, Path], None] = _save_weights
        self.interrupts, self.saving = Interrupts(), Stopwatch()
        self._period = math.inf if period is None else period
        self._always_save_buffer = always_save_buffer
        self._refill_steps, self._snapshot_epochs = refill_steps, snapshot_epochs
        self._listening = ExitStack()
        self._paused: Training | None = None  # between two of its epochs
        self._saved_at, self._rows_failed_at = time.monotonic(), -math.inf
        self._files = Folder(self.folder, keep)
        try:  # now, so that a damaged one is refused before anything else is written
            latest = [*self._files.numbered().values()][-1:]
            self._found = [(file, _read(file, contents.KEYS)) for file in latest]
            best_file = self.folder / BEST_NAME
            if not latest:
                best_file.unlink(missing_ok=True)
            best = _read(best_file, ("score", "unsaved")) if best_file.exists() else {}
            if best:
                require_keys(best["score"], Score._fields, f"the score in {best_file}")
        except BaseException:
            self.close()
            raise
        self.resumes = bool(self._found)
        self.best = Score(**best["score"]) if best else None
        self._unsaved_best = best.get("unsaved")

    def close(self) -> None:
        self._stop_listening()
        self._files.lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and self._paused:
            self._rescue(self._paused)
        self.close()

    @contextmanager
    def around_epoch(self, training: Training) -> Iterator[None]:
        """Until the next epoch begins, a signal is answered as it arrives."""
        with self.interrupts.deferred():
            self._stop_listening()
            yield
            if training.has_work():
                self._listening.enter_context(self.interrupts.deferred())
                self._paused = training
                self._answer_at_once(training, None)
            elif not training.halted:
                self._obey(training)

    def before_start(self, training: Training) -> Resumed:
        if not self._found:
            return Resumed()
        file, content = self._found.pop()
        self._restore(training, file, content)
        training.logger.skip_logged_steps()
        notes = [f"Resuming from {file.name}, at step {training.env_step:,}."]
        if lost := contents.restore_playing(content, training):
            notes += [f"{lost} envs could not be restored, and start new episodes."]
        collector = training.train_collector
        refills = collector is not None and content["rows"] is None and training.has_work()
        if steps := min(content["data"]["length"], self._refill_steps) if refills else 0:
            notes += [f"The buffer was not saved: refilling it with {steps:,} steps."]
        elif collector and len(collector.buffer):
            notes += ["The buffer was restored."]
        if training.verbose:
            print(*notes, flush=True)
        self._saved_at = time.monotonic()
        return Resumed(self.best, steps)

    def after_start(self, training: Training) -> None:
        self._save(training)

    def after_step(self, training: Training) -> bool:
        """A signal that no `halt_fn` answers ends the program."""
        received, halts = self.interrupts.received, training.should_halt()
        if halts or received or time.monotonic() - self._saved_at >= self._period:
            self._save(training)
        if (received and not halts) or (halts and self.interrupts.echoed):
            self.interrupts.end_program()
        return halts

    @contextmanager
    def around_test(self, training: Training) -> Iterator[None]:
        """A signal or an error saves the state from before the test, without delay."""
        if training.halted:  # the place to resume from is saved already
            yield
            return
        with self.saving:
            content = self._capture(training)
        try:
            self._answer_at_once(training, content)
            yield
        except Exception:
            self._rescue(training, content)
            raise
        finally:
            self.interrupts.answer = None

    @contextmanager
    def around_save_best(self, training: Training, score: Score) -> Iterator[None]:
        """Makes the score and the files of `save_best_fn` agree after any kill."""
        wrapper = tester.wrapper_state() if (tester := training.test_collector) else None
        self._record_best(score, {"weights": training.policy.state_dict(), "wrapper": wrapper})
        yield
        self._record_best(score)

    def after_epoch(self, training: Training) -> bool:
        if self._snapshot_epochs and training.epoch % self._snapshot_epochs == 0:
            try:
                self.save_weights(training.policy, self.folder / f"policy-{training.epoch:04}.pth")
            except Exception as error:
                self.on_error(training, error)
                raise
        halts = self.interrupts.received is not None and training.should_halt()  # during the test
        if halts or not training.has_work():
            self._save(training)
        return halts

    def on_error(self, training: Training, error: Exception) -> None:
        # After a NaN the weights may have diverged, so the last checkpoint is better.
        if not training.halted and not isinstance(error, NonFiniteError):
            self._rescue(training)

    def _answer_at_once(self, training: Training, content: dict[str, Any] | None) -> None:
        def answer() -> None:
            self.interrupts.answer = None
            self._save(training, content)
            self._obey(training)

        self.interrupts.answer = answer
        if self.interrupts.received and self.interrupts.answer is not None:  # it came earlier
            answer()

    def _obey(self, training: Training) -> None:
        """After a save, end the program for a signal that no `halt_fn` answers."""
        if self.interrupts.received and (self.interrupts.echoed or not training.should_halt()):
            self._stop_listening()
            self.interrupts.end_program()

    def _stop_listening(self) -> None:
        self.interrupts.answer = self._paused = None
        self._listening.close()

    def _rescue(self, training: Training, content: dict[str, Any] | None = None) -> None:
        """Save while an error is on its way out, which a failure to save must not hide."""
        self.interrupts.answer = None
        try:
            self._save(training, content)
        except Exception as error:
            warnings.warn(f"The work since the last checkpoint is lost: {error}", stacklevel=1)

    def _capture(self, training: Training) -> dict[str, Any]:
        with suppress(OSError, WriteError):  # the log's next write reports it, after the save
            training.logger.flush()
        return contents.capture(training, self.extras)

    def _save(self, training: Training, content: dict[str, Any] | None = None) -> None:
        began = time.monotonic()
        with self.saving:
            content = (content or self._capture(training)) | {"data": training.get_data_state()}
            self._write(training, content)
        self._saved_at = time.monotonic()
        if self._is_auto:
            self._period = max(_LEAST_AUTO_SECONDS, (self._saved_at - began) / _AUTO_SHARE)

    def _write(self, training: Training, content: dict[str, Any]) -> None:
        """With the buffer's rows, if the disk has room for them."""
        collector, now = training.train_collector, time.monotonic()
        is_last = self.interrupts.received is not None or not training.has_work()
        may_fit = is_last or now - self._rows_failed_at >= _SECONDS_WITHOUT_ROWS
        if collector is None or not may_fit:
            self._files.add(content, None, {})
            return
        rows, large = checkpointing.rows_state(collector.buffer)
        try:
            self._files.add(content, rows, large)
        except WriteError as error:
            if self._always_save_buffer:
                raise
            self._files.add(content, None, {})
            self._rows_failed_at = now
            message = f"{error} Checkpoints leave out the buffer until there is room for it."
            warnings.warn(message, stacklevel=1)

    def _record_best(self, score: Score, unsaved: dict[str, Any] | None = None) -> None:
        content = {"score": to_plain(score._asdict()), "unsaved": unsaved}
        with self.saving:
            file_format.write(self.folder / BEST_NAME, content)

    def _restore(self, training: Training, file: Path, content: dict[str, Any]) -> None:
        large = self._files.blocks.read(content["blocks"])
        try:
            contents.require_fit(content, training, self.extras)
            contents.restore_learning(content, training, large)
            self._restore_best(training, content["weights"])
            for name, part in self.extras.items():
                part.set_state(from_plain(content["extras"][name]))
        except WriteError:
            raise
        except (KeyError, ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:400]
            cause = f"it lacks {cause}" if isinstance(error, KeyError) else cause
            raise UsageError(f"{file} does not fit this trainer: {cause}") from error

    def _restore_best(self, training: Training, weights: dict[str, Any]) -> None:
        """Call `save_best_fn` again, if a kill came in the middle of it."""
        if self.best is None:
            return
        if (unsaved := self._unsaved_best) and training.save_best_fn:
            training.policy.load_state_dict(unsaved["weights"])
            if unsaved["wrapper"] is not None and training.test_collector:
                training.test_collector.env.set_state(unsaved["wrapper"])
            training.save_best_fn(training.policy)
            training.policy.load_state_dict(weights)
        self._unsaved_best = None
        self._record_best(self.best)


def _read(file: Path, keys: tuple[str, ...]) -> dict[str, Any]:
    require_keys(content := file_format.read(file), keys, str(file))
    return content


def _save_weights(policy: BasePolicy, file: Path) -> None:
    with atomic_path(file) as partial, partial.open("wb") as stream:
        torch.save(policy.state_dict(), stream)
