"""Where an env runs: in this process, or in one of its own."""

import contextlib
import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import resource_tracker, util
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

import cloudpickle
from gymnasium.vector.utils import CloudpickleWrapper

from mylib.core.errors import WorkerError
from mylib.env.vector.host import EnvHost, WorkerHost
from mylib.env.vector.streams import Ticket

_POLL_SECONDS = 0.25
CLOSE_SECONDS = 3.0
START_SECONDS = 60.0  # a spawned worker imports the user's script first
_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


class Worker(ABC):
    """Has an `EnvHost` run commands. Its first answer says that the env was made."""

    #: The seconds that it may take to answer, or None for no limit.
    max_silence: float | None = None

    @abstractmethod
    def send(self, command: str, *args: Any) -> None: ...

    @abstractmethod
    def receive(self) -> Any: ...

    def poll(self) -> bool:
        """Whether `receive` would return at once."""
        return True

    @abstractmethod
    def ask_to_close(self) -> None: ...

    def end(self, patience: float) -> None:  # noqa: B027
        """Give it this many seconds to close its env, and then stop it."""


class LocalWorker(Worker):
    """Runs each command as it is sent."""

    def __init__(self, env_fn: Callable[[], Any]) -> None:
        self.host = EnvHost(env_fn)
        self._result: Any = None

    def send(self, command: str, *args: Any) -> None:
        self._result = getattr(self.host, command)(*args)

    def receive(self) -> Any:
        return self._result

    def ask_to_close(self) -> None:
        self.host.close()


class ProcessWorker(Worker):
    """Runs commands in a process that cannot outlive this one.

    It lives through a SIGINT or SIGTERM sent to the whole job, so that this one can still save.

    With `shared_bytes`, the arrays in each result cross through that much shared memory; any that
    do not fit take the pipe.
    """

    def __init__(
        self,
        env_fn: Callable[[], Any],
        index: int,
        start_method: str | None,
        max_silence: float | None,
        shared_bytes: int = 0,
    ) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self._index = index
        self.max_silence = max_silence
        self._arena = context.RawArray(ctypes.c_uint8, shared_bytes) if shared_bytes else None
        self._pipe, far_end = context.Pipe()
        self._ticket = Ticket()
        make_host: Any = partial(WorkerHost, env_fn, index, self._ticket.seeds)
        self._process = context.Process(
            target=_serve, args=(far_end, CloudpickleWrapper(make_host), self._arena), daemon=True
        )
        with _stop_signals_held(context.get_start_method()):
            self._process.start()
            # At exit, multiprocessing would send SIGTERM and then wait for ever.
            self._kill = util.Finalize(None, self._process.kill, exitpriority=0)
        far_end.close()
        self._owed = 1  # answers not yet read; the first says that the env was made
        self._started = False
        self._failure: str | None = None

    def send(self, command: str, *args: Any) -> None:
        message = cloudpickle.dumps((command, args))
        while self._owed:  # left unread by an error or an interrupt
            self._read()
        try:
            self._pipe.send_bytes(message)
        except OSError:
            self._fail(self._cause_of_death())
        self._owed += 1

    def receive(self) -> Any:
        return result_of(self._index, self._read())

    def poll(self) -> bool:
        return self._can_read() or not self._process.is_alive()

    def ask_to_close(self) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send_bytes(pickle.dumps(("close", ())))

    def end(self, patience: float) -> None:
        self._process.join(patience)
        self._kill()
        self._process.join()
        self._pipe.close()
        self._arena = None
        self._ticket.release()

    def _can_read(self, seconds: float = 0.0) -> bool:
        try:
            return self._pipe.poll(seconds)
        except OSError:  # how Windows tells of a dead worker, which reading will report
            return True

    def _read(self) -> tuple[str | None, Any]:
        if self._failure:
            raise WorkerError(self._failure)
        self._wait_for_answer()
        try:
            payload, spans = self._pipe.recv()
        except (EOFError, OSError):
            self._fail(self._cause_of_death())
        self._owed -= 1
        self._started = True
        arena = memoryview(self._arena or b"").cast("B")
        return pickle.loads(payload, buffers=[bytearray(arena[a:b]) for a, b in spans])

    def _wait_for_answer(self) -> None:
        limit = self.max_silence or float("inf")
        if not self._started:
            limit = max(limit, START_SECONDS)
        waited = 0.0  # counted in polls, so that time spent suspended does not count
        while not self._can_read(min(_POLL_SECONDS, limit)):
            waited += _POLL_SECONDS
            if not self._process.is_alive() and not self._can_read():
                self._fail(self._cause_of_death())
            if waited >= limit:
                self._process.kill()
                self._fail(f"was silent for {limit:g} s; raise max_silence if it is only slow")

    def _cause_of_death(self) -> str:
        self._process.join(1)
        return f"died with exit status {self._process.exitcode}"

    def _fail(self, cause: str) -> NoReturn:
        self._failure = f"the worker of env {self._index} {cause}"
        raise WorkerError(self._failure) from None


class MessageHost(WorkerHost):
    """For a worker whose transport is another's: it takes and gives pickles."""

    def answer(self, message: bytes) -> bytes:
        return _answer(self, pickle.loads(message), None)[0]


def result_of(index: int, answer: tuple[str | None, Any]) -> Any:
    """What an answer from the worker of env `index` holds, unless that is a traceback."""
    error, result = answer
    if error is None:
        return result
    raise WorkerError(f"env {index} raised in its worker:\n{result}")


@contextlib.contextmanager
def _stop_signals_held(start_method: str) -> Iterator[None]:
    """A process started within is deaf to them until it has set its own handlers."""
    if sys.platform == "win32":
        yield
        return
    if start_method != "fork":
        resource_tracker.ensure_running()  # whose first start would let the signals through again
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(pipe: Connection, make_host: Callable[[], EnvHost], arena: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Not SIG_IGN: a simulator that the env starts would inherit it, and could not be terminated.
    signal.signal(signal.SIGTERM, partial(_exit_unless_in, os.getpid()))
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    _exit_with_parent()
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)  # OpenMP's pool does not survive a fork
    try:
        host = make_host()
    except Exception:
        pipe.send(_pack(("error", traceback.format_exc()), arena))
        return
    with contextlib.closing(host), contextlib.suppress(EOFError, OSError):
        pipe.send(_pack((None, None), arena))
        while (request := pipe.recv())[0] != "close":
            pipe.send(_answer(host, request, arena))


def _exit_unless_in(worker_id: int, number: int, _frame: Any) -> None:
    """A signal handler that spares the worker, but not a process that its env forks."""
    if os.getpid() != worker_id:
        os._exit(128 + number)


def _answer(host: EnvHost, request: tuple[str, tuple[Any, ...]], arena: Any) -> Any:
    command, args = request
    try:
        return _pack((None, getattr(host, command)(*args)), arena)
    except Exception:
        return _pack(("error", traceback.format_exc()), arena)


def _pack(answer: Any, arena: Any) -> tuple[bytes, list[tuple[int, int]]]:
    """Pickle `answer`, with as many of its arrays as fit placed in `arena`."""
    spans: list[tuple[int, int]] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        start = spans[-1][1] if spans else 0
        end = start + buffer.raw().nbytes
        if arena is None or end > len(arena):
            return True
        memoryview(arena).cast("B")[start:end] = buffer.raw()
        spans.append((start, end))
        return False

    return cloudpickle.dumps(answer, protocol=5, buffer_callback=stays_in_pickle), spans


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent_id = os.getppid()

    def watch() -> None:
        # The sentinel alone is not enough: a process forked after us holds it open.
        while not wait([parent.sentinel], _POLL_SECONDS) and os.getppid() == parent_id:
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":
        # An env stuck in native code keeps that thread from running. SIGIO needs no interpreter.
        import fcntl

        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
