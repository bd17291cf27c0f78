"""One run in a process of its own, with its output in a file."""

import multiprocessing
import os
import signal
import sys
import threading
from dataclasses import dataclass, field, fields
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from filelock import FileLock

from mylib.core.errors import UsageError
from mylib.experiments.command import Command, flags_for, modules_from
from mylib.run.settings.base import RunSettings
from mylib.run.settings.config_file import RESULT_NAME, read_json
from mylib.run.settings.roles import Role, flag, role_of

LOG_NAME = "output.log"

_GOOD_ENDINGS = ("goal", "epochs", "time")
_LOG_TAIL_BYTES = 4096
_FOR_ONE_RUN = ("seed", "run_dir", "render")


@dataclass(frozen=True)
class Job:
    """`command`, with `folder` as its run directory. It resumes whatever is there."""

    command: Command
    folder: Path
    working_folder: Path = field(default_factory=Path.cwd)

    def start(self, context: Any) -> BaseProcess:
        """`context` is one of multiprocessing's."""
        process = context.Process(target=_work, args=(self,))
        process.start()
        return process

    def result(self) -> dict[str, Any] | None:
        """The content of its result.json, if it has ended well."""
        try:
            result = read_json(self.folder / RESULT_NAME)
        except UsageError:
            return None
        return result if result.get("ended_by") in _GOOD_ENDINGS else None

    def failure(self, exit_code: int | None) -> str | None:
        """Why its process ended badly, if it did."""
        if exit_code == 0:
            return None
        if exit_code and exit_code < 0:
            return f"it was killed by {signal.Signals(-exit_code).name}"
        log = self.working_folder / self.folder / LOG_NAME
        tail = log.read_bytes()[-_LOG_TAIL_BYTES:] if log.is_file() else b""
        lines = tail.decode(errors="replace").strip().splitlines() or [f"exit code {exit_code}"]
        return "".join(filter(str.isprintable, lines[-1].removeprefix("error: ")))


def readable(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 1000 else f"{score:.4g}"


def refuse_single_run_flags(settings: RunSettings, varied: list[str]) -> None:
    """Many runs cannot share a seed, a window or an output file."""
    for name in sorted({*settings.given, *varied} - {"logger"}):
        if name in _FOR_ONE_RUN or role_of(type(settings), name) is Role.OUTPUT:
            hint = " A sweep takes --seeds." * (name == "seed")
            raise UsageError(f"{flag(name)} is for a single run.{hint}")


def thread_flags(settings: RunSettings, threads: int) -> list[str]:
    """For each setting that would otherwise take every core."""
    names = {"threads", "env_threads"} & {one.name for one in fields(settings)}
    unset = [name for name in sorted(names) if getattr(settings, name) is None]
    return [word for name in unset for word in flags_for(name, threads)]


def _work(job: Job) -> None:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    os.chdir(job.working_folder)
    job.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(job.folder / ".lock"):  # an earlier try may still be saving its checkpoint
        log = os.open(job.folder / LOG_NAME, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    with modules_from(Path()):
        job.command.plus(*flags_for("run_dir", job.folder)).run()


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)
