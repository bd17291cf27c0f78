"""Collecting on one thread while another learns, with the same result on every run.

In each round this thread makes the updates that the previous collect earned, while a helper makes
the next collect from a snapshot of the weights. They meet at the end of the round. Between
meetings the buffer belongs to one of them:

- If the policy can prepare updates ahead, it is the helper's, which draws the next round's batches.
- Otherwise it is this thread's, and the new rows wait for the meeting.

Either way each update samples the same rows, so the choice changes only the speed.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from typing import Any

from mylib.core.errors import UsageError
from mylib.core.overrides import first_override
from mylib.data import Collector
from mylib.data.collect.base import BaseCollector
from mylib.data.collect.outcome import Outcome
from mylib.policy import BasePolicy
from mylib.trainer.helper_thread import helper_thread
from mylib.trainer.snapshot import Snapshot

Losses = list[dict[str, Any]]


class Overlap:
    def __init__(self, policy: BasePolicy, collector: BaseCollector, batch_size: int) -> None:
        if not isinstance(collector, Collector):
            raise UsageError("remote workers already play during learning: leave overlap off")
        if collector.policy is not policy or first_override(collector, Collector, ["collect"]):
            raise UsageError("overlap needs the library's own collect, playing the trained policy")
        self._policy, self._collector, self._batch_size = policy, collector, batch_size
        self._updates: list[Callable[[], dict[str, Any]]] = []
        self._reads_buffer = False
        self._generator_before_drawing: Any = None
        self.seconds_overlapped = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        self._snapshot = Snapshot(self._policy)
        try:
            with helper_thread() as self._helper:
                yield
        finally:
            self._updates = []

    def round(
        self, n_step: int, updates_for: Callable[[int], int]
    ) -> tuple[Losses, Callable[[], dict[str, Any]]]:
        """Collect `n_step` steps during the pending updates.

        Returns their losses, which count even if collecting failed, and a function that gives the
        collect's result or raises its error. That also lines up the updates that it has earned.
        """
        collector = self._collector
        prepare = self._policy.plan_ahead(collector.buffer, len(self._updates))
        held: list[Callable[[], Any]] = []
        # Updates that were not prepared read the buffer as they run.
        if holds_writes := bool(self._updates) and self._reads_buffer:
            prepare = None

        def collect(actor: BasePolicy) -> tuple[Outcome, list[Callable[[], dict[str, Any]]]]:
            outcome = collector.play_steps(n_step, actor, held=held if holds_writes else None)
            count = updates_for(outcome.steps)
            if not prepare:
                return outcome, self._plain_updates(count)
            self._generator_before_drawing = collector.buffer.row_store.rng.bit_generator.state
            return outcome, prepare(count, self._batch_size)

        collected_before, began = collector.collect_time, time.perf_counter()
        with self._snapshot.acting() as actor:
            job = self._helper.submit(collect, actor)
            try:
                losses = self.finish_updates()
                learning = time.perf_counter() - began
            finally:
                wait([job])
                for write in held:
                    write()

        def collected() -> dict[str, Any]:
            outcome, self._updates = job.result()
            self._reads_buffer = prepare is None
            self.seconds_overlapped += min(learning, collector.collect_time - collected_before)
            return outcome.result()

        return losses, collected

    def finish_updates(self) -> Losses:
        updates, self._updates = self._updates, []
        if self._reads_buffer:  # as one round, which an engine can make in one call
            buffer = self._collector.buffer
            return list(self._policy.update_round(len(updates), self._batch_size, buffer))
        return [update() for update in updates]

    def owed(self) -> dict[str, Any]:
        """The pending updates, for a checkpoint. Those that are drawn will be drawn again alike."""
        are_drawn = bool(self._updates) and not self._reads_buffer
        rewound = {"generator": self._generator_before_drawing} if are_drawn else {}
        return {"owed_updates": len(self._updates), **rewound}

    def owe(self, count: int) -> None:
        self._updates, self._reads_buffer = self._plain_updates(count), True

    def _plain_updates(self, count: int) -> list[Callable[[], dict[str, Any]]]:
        return [partial(self._policy.update, self._batch_size, self._collector.buffer)] * count
