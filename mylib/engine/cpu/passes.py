"""Passes of A2C or PPO over a rollout, many minibatches in one call."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

import numpy as np

from mylib.data.batch import Batch
from mylib.data.minibatches import Minibatches
from mylib.data.transitions import Transitions
from mylib.engine.cpu.inputs import Observations
from mylib.engine.cpu.kernels import batches
from mylib.engine.cpu.staged import Staged
from mylib.engine.cpu.steps.gradient import GradientStep
from mylib.engine.cpu.tape import MOST_TURNS, Tape
from mylib.engine.cpu.watch import Declined, Watch
from mylib.engine.cpu.worth import require_worthwhile
from mylib.optim.step import not_finite

_MOST_SIZES = 8  # a rollout of whole episodes ends in a minibatch of any size


class Passes:
    def __init__(self, watch: Watch, step: GradientStep) -> None:
        self._watch, self._step = watch, step
        self.objection: str | None = None  # to the latest rows
        self._staged: Staged | None = None
        self._by_size: dict[int, _Minibatch] = {}

    def learn(self, first: Minibatches, others: Iterator[Minibatches]) -> list[dict[str, float]]:
        """Each step's figures or, if the kernels cannot take these rows, none."""
        self.objection = None
        try:
            self._stage(first)
        except Declined as declined:
            self.objection = str(declined)
            return []
        for descent in self._step.descents:
            descent.refresh()
        made: list[dict[str, float]] = []
        for one in chain([first], others):
            if one is not first:
                self._stage(one)
            for size, alike in groupby(one.indices, len):
                indices = np.array(list(alike))
                for start in range(0, len(indices), MOST_TURNS):
                    part = indices[start : start + MOST_TURNS]
                    made += (figures := self._by_size[size].step(one.rows, part, len(made)))
                    if len(figures) < len(part):
                        return made
        return made

    def _stage(self, one: Minibatches) -> None:
        fields = {name: one.rows.get(name) for name in self._step.fields}
        if self._staged is None or not self._staged.take(fields):
            self._by_size.clear()
            self._staged = Staged(fields, 1 << (len(one.rows.act) - 1).bit_length())
            if not self._staged.take(fields):
                raise Declined("the fields of the rows differ in length")
        if len(self._by_size) > _MOST_SIZES:
            self._by_size.clear()
        for size in set(map(len, one.indices)) - self._by_size.keys():
            try:
                require_worthwhile(self._step.weights, size)
                self._by_size[size] = _Minibatch(self._step, Tape(size), self._staged.columns)
            finally:
                self._watch.close()  # the optimiser may have been given its state


class _Minibatch:
    def __init__(self, step: GradientStep, tape: Tape, columns: dict[str, Any]) -> None:
        self._tape, self._indices = tape, np.zeros((MOST_TURNS, tape.size), np.int64)
        self._taken = np.zeros(tape.size, np.int64)
        tape.call(batches.this_turns, self._indices, tape.clock, self._taken)
        obs = Observations(tape, columns["obs"], self._taken, True, step.scores)
        self._figures = step.record(obs, columns, self._spoiled)

    def step(self, rows: Batch, indices: np.ndarray, made: int) -> list[dict[str, float]]:
        """On each row of `indices`, or on fewer if the policy strays too far."""
        if not 0 <= indices.min() <= indices.max() < len(rows.act):
            raise IndexError("a minibatch names a row that the rollout lacks")
        self._rows, self._indices[: len(indices)], self._tape.clock[1] = rows, indices, made
        self._tape.play(len(indices))
        return self._figures.of_turns(self._tape.clock[0])

    def _spoiled(self) -> Exception:
        return not_finite(self._figures.now.tolist(), Transitions.of(self._rows[self._taken]))
