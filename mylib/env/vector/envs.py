"""Tianshou's vector envs: a list of envs, stepped together and reset on request."""

import contextlib
import pickle
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mylib.core.arrays import common_dtype, object_array
from mylib.env.backend import Info, Seed, seed_per_env
from mylib.env.old_spaces import modern
from mylib.env.vector.handles import EnvWorker
from mylib.env.vector.host import EnvHost
from mylib.env.vector.moves import Moves
from mylib.env.vector.worker import CLOSE_SECONDS, LocalWorker, ProcessWorker, Worker

EnvFn = Callable[[], Any]
Ids = int | Sequence[int] | np.ndarray | None
StepResult = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class BaseVectorEnv:
    """What `DummyVectorEnv`, `SubprocVectorEnv` and `ShmemVectorEnv` have in common.

    Methods take `id`: one env's index, several, or None for all. Spaces, `spec` and `metadata`
    are lists with one entry per env.

    Args:
        env_fns: functions that each make one env.
        worker_fn: makes the worker for an env, from its function and its index. It may also be
            `DummyEnvWorker` or one of its kin.
        wait_num: if below the number of envs, `step` returns once this many have answered.
        timeout: if set, `step` returns those that have answered after this many seconds.
    """

    def __init__(
        self,
        env_fns: Sequence[EnvFn],
        worker_fn: Any,
        wait_num: int | None = None,
        timeout: float | None = None,
    ) -> None:
        if isinstance(worker_fn, type) and issubclass(worker_fn, EnvWorker):
            worker_fn = worker_fn.start_for_vector
        if not env_fns or not all(callable(env_fn) for env_fn in env_fns):
            raise ValueError("env_fns must list one or more functions that each return an env")
        self.env_num = len(env_fns)
        self._every_id = list(range(self.env_num))
        self.wait_num = wait_num or self.env_num
        self.timeout = timeout
        if not 1 <= self.wait_num <= self.env_num or (timeout is not None and timeout <= 0):
            raise ValueError(f"wait_num must be from 1 to {self.env_num} and timeout positive")
        self.is_async = self.wait_num < self.env_num or timeout is not None
        self.is_closed = False
        self.moves = Moves([])
        self._stepping: list[int] = []
        self._early: dict[int, Any] = {}  # their results, if another command had to come first
        self._workers: list[Worker] = []
        self._hosts: list[EnvHost] = []  # if all envs are in this process
        try:
            for index, env_fn in enumerate(env_fns):
                self._workers.append(worker_fn(env_fn, index))
            for worker in self._workers:
                worker.receive()
            hosts = [worker.host for worker in self._workers if isinstance(worker, LocalWorker)]
            self.moves = Moves([host.env for host in hosts])
            if all(type(worker) is LocalWorker for worker in self._workers):
                self._hosts = hosts
            # Kept here, not fetched on use, so that `seed` governs what is sampled from them.
            self.action_space = self._spaces("action_space")
        except BaseException:
            self.close()
            raise

    def __len__(self) -> int:
        return self.env_num

    @property
    def observation_space(self) -> list[Any]:
        return self._spaces("observation_space")

    @property
    def workers(self) -> list[EnvWorker]:
        """A handle on each env. That of a `DummyVectorEnv` has the env itself as `env`."""
        return [EnvWorker.over(worker, self.moves) for worker in self._workers]

    @property
    def spec(self) -> list[Any]:
        return self.get_env_attr("spec")

    @property
    def metadata(self) -> list[Any]:
        return self.get_env_attr("metadata")

    def reset(self, id: Ids = None, **kwargs: Any) -> tuple[np.ndarray, list[Info]]:
        """Reset the envs, passing each the same `kwargs`. Returns observations and infos."""
        self.moves.add()
        obs, info = zip(*self.command(id, "reset", kwargs))
        return stack_obs(obs), list(info)

    def step(self, action: Any, id: Ids = None) -> StepResult:
        """Step the envs with one action each. An env whose episode ends is not reset.

        Returns observations, rewards, terminated, truncated, and infos with `env_id` added.
        """
        self.moves.add()
        ids = [] if action is None and self.is_async else self._idle(id)
        if ids and len(action) != len(ids):
            raise ValueError(f"got {len(action)} actions for {len(ids)} envs")
        if (hosts := self._hosts) and not self.is_async:
            results = [hosts[k].step(action[row]) for row, k in enumerate(ids)]
        else:
            for row, k in enumerate(ids):
                self._workers[k].send("step", action[row])
            if self.is_async:
                self._stepping += ids
                ids = self._first_to_answer()
            early = self._early
            results = [early.pop(k) if k in early else self._workers[k].receive() for k in ids]
        obs, rew, terminated, truncated, info = zip(*results)
        for k, env_info in zip(ids, info):
            env_info["env_id"] = k
        return (
            stack_obs(obs),
            np.array(rew),
            np.array(terminated),
            np.array(truncated),
            object_array(info),
        )

    def seed(self, seed: Seed = None) -> list[Any]:
        """Seed each env and its action space: with `seed + k`, or with entry k of a list."""
        self.moves.add()
        ids = self._idle(None)
        for k, env_seed in zip(ids, seed_per_env(seed, len(self))):
            if self.action_space[k] is not None:
                self.action_space[k].seed(env_seed)
            self._workers[k].send("seed", env_seed)
        return [self._workers[k].receive() for k in ids]

    def get_env_attr(self, key: str, id: Ids = None) -> list[Any]:
        """An attribute of each env, looked up through its wrappers.

        One that is missing reads as None from another process, and raises in this one.
        """
        return self._asked(id, "get_attr", key)

    def set_env_attr(self, key: str, value: Any, id: Ids = None) -> None:
        """Set an attribute on each env and on those of its wrappers that have it."""
        self.command(id, "set_attr", key, value)
        if key == "action_space":
            for k in self._idle(id):
                self.action_space[k] = value

    def render(self, **kwargs: Any) -> list[Any]:
        return self._asked(None, "render", kwargs)

    def close(self) -> None:
        """Close the envs and end their workers. Safe to repeat, and after a failure."""
        workers, self._workers, self.is_closed = self._workers, [], True
        self._hosts = []
        self.moves.release()
        for worker in workers:
            worker.ask_to_close()
        deadline = time.monotonic() + CLOSE_SECONDS
        for worker in workers:
            worker.end(max(0.0, deadline - time.monotonic()))

    def command(self, id: Ids, name: str, *args: Any) -> list[Any]:
        """What a method of `EnvHost` gives for each of these envs."""
        workers = [self._workers[k] for k in self._idle(id)]
        for worker in workers:
            worker.send(name, *args)
        return [worker.receive() for worker in workers]

    def abandon_steps(self, ids: np.ndarray) -> None:
        """Wait for those of these envs that are stepping, and throw their results away."""
        for k in set(ids.tolist()) & set(self._stepping):
            self._stepping.remove(k)
            if self._early.pop(k, None) is None:
                self._workers[k].receive()

    def _asked(self, id: Ids, name: str, *args: Any) -> list[Any]:
        """`command` for one that changes nothing, and so may come amid a step."""
        for k in set(stepping := self._stepping) - self._early.keys():
            self._early[k] = self._workers[k].receive()
        self._stepping = []
        try:
            return self.command(id, name, *args)
        finally:
            self._stepping = stepping

    def _spaces(self, key: str) -> list[Any]:
        return list(map(modern, self._asked(None, "find_attr", key)))

    def _idle(self, id: Ids) -> list[int]:
        """`id` as a list of envs, all of which can take a command."""
        if self.is_closed:
            raise RuntimeError(f"this {type(self).__name__} has been closed")
        ids = list(range(self.env_num)) if id is None else np.asarray(id).ravel().tolist()
        if ids != self._every_id and (
            not ids or min(ids) < 0 or max(ids) >= self.env_num or len(set(ids)) < len(ids)
        ):
            raise IndexError(f"expected distinct env ids from 0 to {len(self) - 1}, got {id}")
        if self._stepping and (busy := set(ids) & set(self._stepping)):
            raise RuntimeError(f"envs {busy} are still stepping; step(None) fetches their results")
        return ids

    def _first_to_answer(self) -> list[int]:
        if not self._stepping:
            raise RuntimeError("step(None) has nothing to fetch: no env is stepping")
        began = time.monotonic()
        limit = self._workers[0].max_silence or float("inf")
        while True:
            ready = [k for k in self._stepping if k in self._early or self._workers[k].poll()]
            waited = time.monotonic() - began
            enough = len(ready) >= min(self.wait_num, len(self._stepping))
            if enough or (ready and waited >= (self.timeout or limit)):
                break
            if waited >= limit:  # `receive` will report the silence
                ready = self._stepping[:1]
                break
            time.sleep(0.0005)
        self._stepping = [k for k in self._stepping if k not in ready]
        return ready


class DummyVectorEnv(BaseVectorEnv):
    """Envs in this process, stepped in turn. The fastest choice when a step is cheap.

    Examples:
        >>> envs = DummyVectorEnv([lambda: gym.make("CartPole-v1")] * 2)
        >>> obs, info = envs.reset()
        >>> obs, rew, terminated, truncated, info = envs.step([0, 1])
        >>> obs.shape
        (2, 4)
    """

    def __init__(
        self, env_fns: Sequence[EnvFn], wait_num: int | None = None, timeout: float | None = None
    ) -> None:
        super().__init__(env_fns, lambda env_fn, _: LocalWorker(env_fn), wait_num, timeout)


class SubprocVectorEnv(BaseVectorEnv):
    """One process per env. A worker that raises, dies or falls silent gives a `WorkerError`.

    Args:
        start_method: "fork", "spawn" or "forkserver"; by default, multiprocessing's own choice.
        max_silence: the seconds that a worker may take to answer, or None for no limit.
    """

    def __init__(
        self,
        env_fns: Sequence[EnvFn],
        wait_num: int | None = None,
        timeout: float | None = None,
        *,
        start_method: str | None = None,
        max_silence: float | None = 300.0,
    ) -> None:
        shared_bytes = self._shared_bytes(env_fns[0]) if env_fns else 0

        def worker_fn(env_fn: EnvFn, index: int) -> ProcessWorker:
            return ProcessWorker(env_fn, index, start_method, max_silence, shared_bytes)

        super().__init__(env_fns, worker_fn, wait_num, timeout)

    def _shared_bytes(self, env_fn: EnvFn) -> int:
        return 0


class ShmemVectorEnv(SubprocVectorEnv):
    """`SubprocVectorEnv` with observations in shared memory, which pays for large images."""

    def _shared_bytes(self, env_fn: EnvFn) -> int:
        with contextlib.closing(EnvHost(env_fn)) as host:
            # Twice the size, as envs often return float64 from a float32 space.
            return 2 * len(pickle.dumps(host.env.observation_space.sample()))


class VectorEnvWrapper:
    """Forwards everything to `venv`. Subclass it and override `step` or `reset`."""

    def __init__(self, venv: Any) -> None:
        self.venv = venv

    def __len__(self) -> int:
        return len(self.venv)

    def __getattr__(self, key: str) -> Any:
        if key == "venv":
            raise AttributeError(key)
        return getattr(self.venv, key)

    def reset(self, id: Ids = None, **kwargs: Any) -> tuple[np.ndarray, list[Info]]:
        return self.venv.reset(id, **kwargs)

    def step(self, action: Any, id: Ids = None) -> StepResult:
        return self.venv.step(action, id)

    def seed(self, seed: Seed = None) -> list[Any]:
        return self.venv.seed(seed)

    def get_env_attr(self, key: str, id: Ids = None) -> list[Any]:
        return self.venv.get_env_attr(key, id)

    def set_env_attr(self, key: str, value: Any, id: Ids = None) -> None:
        self.venv.set_env_attr(key, value, id)

    def render(self, **kwargs: Any) -> list[Any]:
        return self.venv.render(**kwargs)

    def close(self) -> None:
        self.venv.close()


def stack_obs(obs: Sequence[Any]) -> np.ndarray:
    """Equal shapes of numbers become one dense array, anything else an object array."""
    try:
        arrays = list(map(np.asarray, obs))
        dtype = common_dtype(arrays)
        return object_array(obs) if dtype.kind == "O" else np.array(arrays, dtype)
    except ValueError:  # a ragged tuple, or unequal shapes
        return object_array(obs)
