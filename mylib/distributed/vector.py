"""A vector env whose envs are Ray actors."""

import pickle
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import cloudpickle
import ray
from ray.exceptions import GetTimeoutError, RayError

from mylib.core.errors import WorkerError
from mylib.distributed.cluster import start_actor
from mylib.env.vector.envs import BaseVectorEnv, EnvFn
from mylib.env.vector.handles import EnvWorker
from mylib.env.vector.streams import Ticket
from mylib.env.vector.worker import START_SECONDS, MessageHost, Worker, result_of


class RayVectorEnv(BaseVectorEnv):
    """`SubprocVectorEnv` on a cluster. It calls `connect`, if you have not.

    Args:
        max_silence: the seconds that an env may take to answer, or None for no limit.
        ray_options: for each actor, such as `{"num_cpus": 1}`.
    """

    def __init__(
        self,
        env_fns: Sequence[EnvFn],
        wait_num: int | None = None,
        timeout: float | None = None,
        *,
        max_silence: float | None = 300.0,
        ray_options: Mapping[str, Any] | None = None,
    ) -> None:
        worker_fn = partial(_RayWorker, max_silence=max_silence, options=ray_options)
        super().__init__(env_fns, worker_fn, wait_num, timeout)


class RayEnvWorker(EnvWorker, is_ours=True):
    """One env in a Ray actor."""

    @staticmethod
    def start_for_vector(env_fn: EnvFn, index: int) -> Worker:
        return _RayWorker(env_fn, index, 300.0, None)


class _RayWorker(Worker):
    def __init__(self, env_fn: EnvFn, index: int, max_silence: float | None, options: Any) -> None:
        self._ticket, self._index, self.max_silence = Ticket(), index, max_silence
        self._actor = start_actor(MessageHost, options, env_fn, index, self._ticket.seeds)
        self.send("journal")  # its answer says that the env was made
        self._limit = max_silence and max(max_silence, START_SECONDS)

    def send(self, command: str, *args: Any) -> None:
        self._answer: Any = self._actor.answer.remote(cloudpickle.dumps((command, args)))
        self._limit = self.max_silence

    def receive(self) -> Any:
        try:
            return result_of(self._index, pickle.loads(ray.get(self._answer, timeout=self._limit)))
        except GetTimeoutError:
            ray.kill(self._actor)
            cause = f"was silent for {self._limit:g} s; raise max_silence if it is only slow"
        except RayError as error:
            cause = f"died: {error}"
        raise WorkerError(f"the worker of env {self._index} {cause}")

    def poll(self) -> bool:
        return bool(ray.wait([self._answer], timeout=0)[0])

    def ask_to_close(self) -> None:
        self._ticket.release()
        if ray.is_initialized():
            self._answer = self._actor.close.remote()

    def end(self, patience: float) -> None:
        if ray.is_initialized():
            ray.wait([self._answer], timeout=patience)
            ray.kill(self._actor)
