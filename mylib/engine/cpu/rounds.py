"""Rounds of off-policy updates, each round in one call."""

from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mylib.data import ReplayBuffer
from mylib.data.transitions import Transitions
from mylib.engine.cpu import feeds
from mylib.engine.cpu.feeds import CopiedFeed, StoredFeed
from mylib.engine.cpu.kernels import batches
from mylib.engine.cpu.steps.continuous import ContinuousStep
from mylib.engine.cpu.steps.value import ValueStep
from mylib.engine.cpu.tape import MOST_TURNS, Tape
from mylib.engine.cpu.watch import Declined, Watch
from mylib.engine.cpu.worth import require_worthwhile
from mylib.engine.plans import UpdatePlan
from mylib.optim.step import not_finite

_MOST_KEPT = 4  # a policy may learn from several buffers in turn


class Rounds:
    """Each method gives None if the kernels cannot take these rows, and has then drawn nothing.

    Attributes:
        objection: why they could not take the latest kind of rows, if they could not.
    """

    def __init__(self, watch: Watch, step: ValueStep | ContinuousStep) -> None:
        self._watch, self._step = watch, step
        self.objection: str | None = None
        self._stored: dict[Any, tuple[list[Any], _Update | None]] = {}
        self._copied: dict[int, tuple[CopiedFeed, _Update | None]] = {}

    def can_draw_from(self, buffer: ReplayBuffer) -> bool:
        return feeds.is_plain(buffer, self._step.takes_frames)

    def from_buffer(
        self, plan: UpdatePlan, buffer: ReplayBuffer, size: int, count: int
    ) -> list[dict[str, float]] | None:
        if not (self.can_draw_from(buffer) and len(buffer)):
            return None
        key, arrays = (id(buffer), size, plan.reads), feeds.arrays_of(buffer.row_store)
        held, update = self._stored.get(key, ([], None))
        if len(held) != len(arrays) or not all(map(is_, held, arrays)):
            update = self._recorded(tape := Tape(int(size)), StoredFeed(tape, buffer, plan.reads))
            _keep(self._stored, key, (arrays, update))
        if update is None:
            return None
        made: list[dict[str, float]] = []
        while len(made) < count:
            turns = min(count - len(made), MOST_TURNS)
            with plan.scope():
                made += update.make(plan, turns)
        return made

    def from_rows(self, plan: UpdatePlan, t: Transitions) -> tuple[dict[str, float], Tensor] | None:
        """As the plan's own `learn`."""
        feed, update = self._copied.get(size := len(t.act), (None, None))
        if feed is None or not feed.fits(t):
            try:
                feed = CopiedFeed(tape := Tape(size), t)
            except Declined as declined:
                self.objection = str(declined)
                return None
            _keep(self._copied, size, (feed, update := self._recorded(tape, feed)))
            if not feed.fits(t):
                return None
        if update is None:
            return None
        (figures,) = update.make(plan, 1)
        return figures, torch.from_numpy(update.priority[:size].copy())

    def _recorded(self, tape: Tape, feed: StoredFeed | CopiedFeed) -> "_Update | None":
        self.objection = None
        try:
            require_worthwhile(self._step.weights, tape.size)
            return _Update(self._step, tape, feed)
        except Declined as declined:
            self.objection = str(declined)
            return None
        finally:
            self._watch.close()  # the optimisers may have been given their state


class _Update:
    def __init__(
        self, step: ValueStep | ContinuousStep, tape: Tape, feed: StoredFeed | CopiedFeed
    ) -> None:
        self._step, self._tape, self._feed = step, tape, feed
        sample = feed.record(step.has_mask, self._spoiled)
        self._reward_unit = unit = np.ones(1, np.float32)
        tape.call(batches.standardize, sample.terms[:1], np.zeros_like(unit), unit, tape.size)
        self._figures, self.priority = step.record(tape, sample), sample.priority
        feed.finish(sample)

    def make(self, plan: UpdatePlan, turns: int) -> list[dict[str, float]]:
        step, tape, first = self._step, self._tape, plan.updates_made()
        tape.clock[:], self._reward_unit[0] = (0, first), plan.reward_unit()
        self._feed.prepare(turns)
        step.prepare(tape, turns)
        for descent in step.descents:
            descent.refresh()
        try:
            tape.play(turns)
        finally:  # those before a spoiled one count
            made = enumerate(self._figures.of_turns(tape.clock[0]), first)
            logged = [plan.count_update(step.reported(one, number)) for number, one in made]
        return logged

    def _spoiled(self) -> Exception:
        return not_finite(self._figures.now.tolist(), self._feed.latest())


def _keep(kept: dict[Any, Any], key: Any, value: Any) -> None:
    kept[key] = value
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]
