"""One env's worker, with the methods that Tianshou's have."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from mylib.core.errors import UsageError
from mylib.env.vector.moves import Moves
from mylib.env.vector.worker import CLOSE_SECONDS, LocalWorker, ProcessWorker, Worker

EnvFn = Callable[[], Any]


class EnvWorker:
    """Runs one env. `send` starts a step or, given None, a reset, and `recv` waits for it."""

    def __init__(self, env_fn: EnvFn) -> None:
        self._worker, self._moves = self.start_for_vector(env_fn, 0), Moves([])
        self._worker.receive()
        self.is_closed = False

    def __init_subclass__(cls, is_ours: bool = False) -> None:
        if not is_ours:
            raise UsageError(
                "a vector env never calls an EnvWorker of your own. Wrap each env in a "
                "gymnasium.Wrapper, or the vector env in a VectorEnvWrapper"
            )

    @staticmethod
    def start_for_vector(env_fn: EnvFn, index: int) -> Worker:
        return LocalWorker(env_fn)

    @staticmethod
    def over(worker: Worker, moves: Moves) -> "EnvWorker":
        handle = object.__new__(DummyEnvWorker if isinstance(worker, LocalWorker) else EnvWorker)
        vars(handle).update(_worker=worker, _moves=moves, is_closed=False)
        return handle

    @staticmethod
    def wait(
        workers: Sequence["EnvWorker"], wait_num: int, timeout: float | None = None
    ) -> list["EnvWorker"]:
        """Those that have answered, once there are `wait_num` or the time is up."""
        deadline = time.monotonic() + (timeout or float("inf"))
        while len(ready := [one for one in workers if one.has_answered()]) < min(
            wait_num, len(workers)
        ):
            if time.monotonic() > deadline:
                break
            time.sleep(0.0005)
        return ready

    @property
    def action_space(self) -> Any:
        return self.get_env_attr("action_space")

    def has_answered(self) -> bool:
        return self._worker.poll()

    def send(self, action: Any, **kwargs: Any) -> None:
        self._moves.add()
        self._worker.send(*(("reset", kwargs) if action is None else ("step", action)))

    def recv(self) -> Any:
        return self._worker.receive()

    def reset(self, **kwargs: Any) -> Any:
        self.send(None, **kwargs)
        return self.recv()

    def step(self, action: Any) -> Any:
        self.send(action)
        return self.recv()

    def seed(self, seed: int | None = None) -> Any:
        self._moves.add()
        return self._call("seed", seed)

    def get_env_attr(self, key: str) -> Any:
        return self._call("get_attr", key)

    def set_env_attr(self, key: str, value: Any) -> None:
        self._call("set_attr", key, value)

    def render(self, **kwargs: Any) -> Any:
        return self._call("render", kwargs)

    def close_env(self) -> None:
        self._worker.ask_to_close()
        self._worker.end(CLOSE_SECONDS)

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            self.close_env()

    def _call(self, command: str, *args: Any) -> Any:
        self._worker.send(command, *args)
        return self._worker.receive()


class DummyEnvWorker(EnvWorker, is_ours=True):
    """In this process."""

    @property
    def env(self) -> Any:
        assert isinstance(self._worker, LocalWorker)
        return self._worker.host.env


class SubprocEnvWorker(EnvWorker, is_ours=True):
    """In a process of its own. Only a `ShmemVectorEnv` shares memory."""

    def __init__(self, env_fn: EnvFn, share_memory: bool = False) -> None:
        if share_memory:
            raise UsageError("a single worker shares no memory: use ShmemVectorEnv")
        super().__init__(env_fn)

    @staticmethod
    def start_for_vector(env_fn: EnvFn, index: int) -> Worker:
        return ProcessWorker(env_fn, index, None, max_silence=300.0)
