"""Running several jobs at once, on this machine or on a Ray cluster."""

import multiprocessing
from abc import ABC, abstractmethod
from importlib.util import find_spec
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from tqdm import tqdm

from mylib.core.errors import UsageError
from mylib.core.files import writing
from mylib.core.resources import usable_cores
from mylib.experiments.jobs import LOG_NAME, Job

Ended = list[tuple[Job, str | None]]  # each with the reason why it failed, if it did

# These take seconds to import, so each run starts as a fork of a process that has done so.
_PRELOADED = ["mylib.run", "torch._dynamo", "numba", "matplotlib.figure", "tyro"]


class Pool(ABC):
    """Has room for `slots` jobs of `threads` threads each. `running` has those that it holds."""

    def __init__(self, cores: int, slots: int | None, threads: int | None, job_count: int) -> None:
        self.slots = slots or max(1, cores // (threads or 1))
        self.threads = threads or max(1, cores // min(self.slots, job_count))
        self.running: dict[Job, Any] = {}

    def has_room(self) -> bool:
        return len(self.running) < self.slots

    @abstractmethod
    def start(self, job: Job) -> None: ...

    @abstractmethod
    def stop(self, job: Job) -> None:
        """Ask it to end. It is among those that `ended` gives once it has."""

    @abstractmethod
    def ended(self, seconds: float) -> Ended:
        """Wait at most this long for a job to end."""

    def close(self) -> None:
        """Let each job save a checkpoint, and end."""
        for job in self.running:
            self.stop(job)
        while self.running:
            self.ended(1)


class LocalPool(Pool):
    def __init__(self, slots: int | None, threads: int | None, job_count: int) -> None:
        super().__init__(usable_cores(), slots, threads, job_count)
        can_fork = "forkserver" in multiprocessing.get_all_start_methods()
        self._context: Any = multiprocessing.get_context("forkserver" if can_fork else "spawn")
        if can_fork:
            self._context.set_forkserver_preload(_PRELOADED)

    def start(self, job: Job) -> None:
        self.running[job] = job.start(self._context)

    def stop(self, job: Job) -> None:
        self.running[job].terminate()

    def ended(self, seconds: float) -> Ended:
        ready = wait([process.sentinel for process in self.running.values()], seconds)
        jobs = [job for job, process in self.running.items() if process.sentinel in ready]
        return [(job, _outcome(job, self.running.pop(job))) for job in jobs]


class RayPool(Pool):
    """Each job is a task. The nodes must have mylib, and share the folder that this one is in."""

    def __init__(self, address: str, slots: int | None, threads: int | None) -> None:
        if not find_spec("ray"):
            raise UsageError("--ray-address needs Ray: pip install 'mylib[ray]'")
        import ray

        from mylib.distributed.cluster import connect

        connect(address)
        self._ray = ray
        super().__init__(int(ray.cluster_resources().get("CPU", 1)), slots, threads or 1, 1)

    def start(self, job: Job) -> None:
        with writing(job.folder):  # a node that does not see it shares no files with us
            job.folder.mkdir(parents=True, exist_ok=True)
        task = self._ray.remote(_run_on_node).options(num_cpus=self.threads)
        self.running[job] = task.remote(job)

    def stop(self, job: Job) -> None:
        self._ray.cancel(self.running[job], force=True)

    def ended(self, seconds: float) -> Ended:
        ready, _ = self._ray.wait(list(self.running.values()), timeout=seconds)
        found: Ended = []
        for job in [job for job, task in self.running.items() if task in ready]:
            try:
                found.append((job, self._ray.get(self.running.pop(job))))
            except self._ray.exceptions.RayError as error:
                found.append((job, str(error).strip().splitlines()[-1]))
        return found


def open_pool(address: str | None, slots: int | None, threads: int | None, job_count: int) -> Pool:
    if slots is not None and slots < 1:
        raise UsageError(f"--jobs must be above 0, got {slots}.")
    return RayPool(address, slots, threads) if address else LocalPool(slots, threads, job_count)


def _run_on_node(job: Job) -> str | None:
    if not (job.working_folder / job.folder).is_dir():
        return f"its node has no {job.working_folder / job.folder}. Work in a folder that all share"
    return _outcome(job, job.start(multiprocessing.get_context("spawn")))


def _outcome(job: Job, process: BaseProcess) -> str | None:
    process.join()
    return job.failure(process.exitcode)


def run_all(pool: Pool, jobs: list[Job], bar: tqdm) -> dict[Job, str]:
    """Returns why each job that failed did. The others go on meanwhile."""
    waiting, failures = jobs[::-1], {}
    while waiting or pool.running:
        while waiting and pool.has_room():
            pool.start(waiting.pop())
        for job, failure in pool.ended(1):
            if failure:
                failures[job] = failure
                bar.write(f"Failed: {job.folder / LOG_NAME}: {failure}")
                bar.set_postfix(failed=len(failures), refresh=False)
            bar.update()
    return failures
