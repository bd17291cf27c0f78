"""A collector whose envs are played by Ray actors, while the learner learns."""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError

from mylib.core.errors import UsageError, WorkerError
from mylib.core.rng import new_generator
from mylib.data import Origin, PrioritizedReplayBuffer, ReplayBuffer
from mylib.data.collect.base import BaseCollector
from mylib.data.collect.outcome import Outcome
from mylib.distributed.cluster import connect, start_actor
from mylib.distributed.parcels import unpack
from mylib.distributed.player import Delivery, Player, acting_weights, pickled_for_workers
from mylib.env.vector.worker import CLOSE_SECONDS, START_SECONDS
from mylib.policy import BasePolicy

_MOST_FAILURES = 3  # of one worker in a row, with no batch between them


@dataclass(eq=False)
class _Worker:
    index: int
    actor: Any
    rings: np.ndarray
    starting: Any = None  # the answer to `start`, until it has been read
    asked: int = 0
    failures: int = 0


@dataclass(eq=False)
class _Request:
    worker: _Worker
    answer: Any
    weights_step: int
    overtaken: int = 0


class RayCollector(BaseCollector):
    """Stands in for the training `Collector` of an `OffpolicyTrainer`, as in Ape-X.

    Each worker plays its own envs with its own copy of the policy, on a CPU, and sends its rows in
    batches. A worker that dies or falls silent is restarted, and its open episodes are closed as
    truncated. One that raises gives a `WorkerError`. It calls `connect`, if you have not.

    Args:
        workers: the number of Ray actors that play.
        envs_fn: makes one worker's vector env, which is then seeded for it.
        buffer: with a sub-buffer for each worker's env. If it has priorities, the workers find
            those of the new rows.
        eps: each worker's ε, or None for the policy's. Assign to the attribute to change it.
        batch_steps: in each of a worker's batches, summed over its envs.
        queue_size: the most batches that a worker plays ahead of the learner.
        sync_steps: collected between two broadcasts of the weights.
        max_lag: the most batches that may overtake one of a slow worker, by default twice as many
            as can be queued. With 0, a run in which no worker fails repeats from its seed.
        max_silence: the seconds to wait for a worker before restarting it, or None for no limit.
        ray_options: for each actor, such as `{"num_cpus": 1}`.
    """

    def __init__(
        self,
        policy: BasePolicy,
        envs_fn: Callable[[], Any],
        buffer: ReplayBuffer,
        workers: int,
        exploration_noise: bool = False,
        *,
        eps: Sequence[Any] | np.ndarray | None = None,
        batch_steps: int = 64,
        queue_size: int = 2,
        sync_steps: int = 400,
        max_lag: int | None = None,
        max_silence: float | None = 300.0,
        ray_options: Mapping[str, Any] | None = None,
    ) -> None:
        if min(workers, batch_steps, queue_size) < 1 or min(sync_steps, max_lag or 0) < 0:
            raise UsageError(
                "workers, batch_steps and queue_size must be 1 or more, and sync_steps and max_lag "
                "0 or more"
            )
        if buffer.buffer_num % workers:
            raise UsageError(f"{workers} workers cannot share {buffer.buffer_num} sub-buffers")
        if eps is not None and (len(eps) != workers or not hasattr(policy, "set_eps")):
            raise UsageError(f"eps needs a policy with set_eps, and {workers} entries")
        self.policy, self.buffer, self.env_num, self.eps = policy, buffer, buffer.buffer_num, eps
        self._batch_steps, self._queue_size, self._sync_steps = batch_steps, queue_size, sync_steps
        self._max_lag = 2 * workers * queue_size if max_lag is None else max_lag
        self._max_silence, self._rng = max_silence, new_generator()
        self._requests: list[_Request] = []  # oldest first
        self._stored = 0  # steps, by which the age of weights is told
        self._weights: Any = None
        self._weights_step = 0
        self._is_first = np.ones(self.env_num, bool)
        connect()
        self._pickled = ray.put(pickled_for_workers(policy))
        self._envs_fn, self._explores = envs_fn, exploration_noise
        options = {**(ray_options or {}), "max_restarts": -1}
        self._workers = [
            _Worker(index, start_actor(Player, options), rings)
            for index, rings in enumerate(np.split(np.arange(self.env_num), workers))
        ]
        self.reset_stat()
        try:
            self.reset_env()
        except BaseException:
            self.close()
            raise

    def collect(
        self, n_step: int | None = None, n_episode: int | None = None, random: bool = False
    ) -> dict[str, Any]:
        """Store whole batches until they make `n_step` steps, and leave the workers playing.

        Batches that are already queued come first, even with `random`.

        Returns:
            What `Collector.collect` does and, as "weights_age", the most steps that were stored
            between a broadcast of the weights and a batch played with them.
        """
        if n_episode is not None or not (n_step and n_step > 0):
            raise UsageError("a RayCollector takes a positive n_step; test with a Collector")
        if not self._workers:
            raise RuntimeError("this RayCollector has been closed")
        began, outcome, age = time.perf_counter(), Outcome(), 0
        if self._take_turn():
            self.buffer.close_episodes(np.arange(self.env_num))
        while outcome.steps < n_step:
            # No random batch may be left over for the next call.
            self._ask(-((outcome.steps - n_step) // self._batch_steps) if random else None)
            if taken := self._take():
                age = max(age, self._stored - taken[0].weights_step)
                self._store(taken[0].worker, taken[1], outcome)
        if not random:
            self._ask()
        self._count(outcome.steps, len(outcome.lengths), time.perf_counter() - began)
        return outcome.result() | {"weights_age": age}

    def reset_env(self) -> None:
        """Have every worker make new envs, and forget the batches that are queued."""
        self._weights = None
        for worker in self._workers:
            self._start(worker)
        while any(worker.starting for worker in self._workers):
            self._take()

    def close(self) -> None:
        """End the workers. Safe to repeat."""
        workers, self._workers, self._requests = self._workers, [], []
        if workers and ray.is_initialized():
            closing = [worker.actor.close.remote() for worker in workers]
            ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)
            for worker in workers:
                ray.kill(worker.actor)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"seeds": self._rng.bit_generator.state}

    def set_state(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["seeds"]
        super().set_state(state)

    def _start(self, worker: _Worker) -> None:
        self._requests = [one for one in self._requests if one.worker is not worker]
        self.buffer.close_episodes(worker.rings)
        self._is_first[worker.rings], worker.asked = True, 0
        # Calls fail for as long as Ray takes to restart an actor, which may be minutes.
        start = worker.actor.start.options(max_task_retries=-1 if worker.failures else 0)
        seed = int(self._rng.integers(2**31))
        worker.starting = start.remote(self._pickled, self._envs_fn, self._explores, seed)

    def _ask(self, random_batches: int | None = None) -> None:
        """Fill the workers' queues or, for random play, queue that many batches in all."""
        if self._weights is None or self._stored - self._weights_step >= max(1, self._sync_steps):
            self._weights = ray.put(acting_weights(self.policy))
            self._weights_step = self._stored
        most = np.inf if random_batches is None else random_batches
        at_random = random_batches is not None
        prioritizes = isinstance(self.buffer, PrioritizedReplayBuffer)
        for depth in range(self._queue_size):
            for worker in self._workers:
                if worker.asked == depth and not worker.starting and len(self._requests) < most:
                    own = None if self.eps is None else self.eps[worker.index]
                    eps = getattr(self.policy.acting_part(), "eps", None) if own is None else own
                    answer = worker.actor.play.remote(
                        self._batch_steps, [self._weights], eps, at_random, prioritizes
                    )
                    self._requests.append(_Request(worker, answer, self._weights_step))
                    worker.asked += 1

    def _take(self) -> tuple[_Request, Delivery] | None:
        """The next batch, or None if a worker has started or failed before one came."""
        worker, request = self._next_to_answer()
        try:
            answer = ray.get(request.answer if request else worker.starting)
        except RayTaskError as error:
            raise WorkerError(f"worker {worker.index} raised:\n{error}") from None
        except RayError:
            answer = None
        if answer is None:
            self._restart(worker, "died")
        elif request is None:
            self._welcome(worker, answer)
        else:
            for older in self._requests[: self._requests.index(request)]:
                older.overtaken += 1
            self._requests.remove(request)
            worker.asked, worker.failures = worker.asked - 1, 0
            return request, answer
        return None

    def _next_to_answer(self) -> tuple[_Worker, _Request | None]:
        while True:
            is_overdue = self._requests and self._requests[0].overtaken >= self._max_lag
            # Only a worker's oldest may be taken, or its rows would be stored out of order.
            oldest: dict[_Worker, _Request] = {}
            for one in self._requests[: 1 if is_overdue else None]:
                oldest.setdefault(one.worker, one)
            awaited: dict[Any, tuple[_Worker, _Request | None]]
            awaited = {one.starting: (one, None) for one in self._workers if one.starting}
            awaited |= {one.answer: (one.worker, one) for one in oldest.values()}
            limit = self._max_silence
            limit = limit if oldest or limit is None else max(limit, START_SECONDS)
            if ready := ray.wait(list(awaited), timeout=limit)[0]:
                return awaited[ready[0]]
            worker = next(iter(oldest), None) or next(iter(awaited.values()))[0]
            ray.kill(worker.actor, no_restart=False)
            self._restart(worker, f"was silent for {limit:g} s")

    def _restart(self, worker: _Worker, cause: str) -> None:
        worker.failures += 1
        if worker.failures > _MOST_FAILURES:
            raise WorkerError(f"worker {worker.index} {cause}, {worker.failures} times in a row")
        warnings.warn(f"Worker {worker.index} {cause}, and is being restarted.", stacklevel=1)
        self._start(worker)

    def _welcome(self, worker: _Worker, started: tuple[int, Origin]) -> None:
        env_num, origin = started
        if env_num != len(worker.rings):
            raise UsageError(
                f"{len(self._workers)} workers with {env_num} envs need a sub-buffer per env, but "
                f"the buffer has {self.env_num}: use buffer_num={len(self._workers) * env_num}"
            )
        worker.starting = None
        if not len(self.buffer) and self.buffer.origin == Origin():
            self.buffer.origin = origin

    def _store(self, worker: _Worker, delivery: Delivery, outcome: Outcome) -> None:
        written = []
        try:
            for rows, ids in unpack(delivery.parcel):
                rings, done = worker.rings[ids], rows.terminated | rows.truncated
                self.policy.annotate_rows(rows, rings, self._is_first[rings])
                index, *_, starts = self.buffer.add(rows, buffer_ids=rings)
                written.append(index)
                self._is_first[rings] = done
                outcome.starts.extend(starts[done].tolist())
        except BaseException:  # the rest of the batch is lost, so the next must not follow on
            self._start(worker)
            raise
        if delivery.priorities is not None and isinstance(self.buffer, PrioritizedReplayBuffer):
            self.buffer.update_weight(np.concatenate(written), delivery.priorities)
        outcome.include(delivery.outcome)
        self._stored += delivery.outcome.steps
        self.times.acting.seconds += delivery.times.acting.seconds
        self.times.emulating.seconds += delivery.times.emulating.seconds
