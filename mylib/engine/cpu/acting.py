"""Choosing actions. It makes the very random draws that the policy's `forward` would."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from mylib.data import tree
from mylib.engine.cpu.distributions import choice_sizes, fitted_actor, statistics_of
from mylib.engine.cpu.inputs import Observations
from mylib.engine.cpu.kernels import value_losses
from mylib.engine.cpu.kernels.calling import Array
from mylib.engine.cpu.networks import Reader
from mylib.engine.cpu.staged import Staged
from mylib.engine.cpu.steps.value import action_values, atoms_of
from mylib.engine.cpu.tape import Tape
from mylib.engine.cpu.watch import Declined, Watch
from mylib.engine.cpu.worth import require_worthwhile
from mylib.engine.plans import ActingForm

#: Once the tape has played, the actions for so many observations.
Finish = Callable[[int], Array]
#: Room for observations, how a tape reads them, how many it is set for, and what follows its play.
_Recording = tuple[Staged, Observations, Array, Finish | None]


class Acting:
    def __init__(self, watch: Watch, form: ActingForm) -> None:
        self._form, self._net = form, Reader(watch).actor(form.net)
        self._scores = statistics_of(watch, form.normalizer)
        if form.rule == "greedy":
            self._atoms = atoms_of(watch, self._net, form.returns)
        elif form.rule == "drawn":
            self._net = fitted_actor(watch, self._net, form)
        elif self._net.is_gaussian != (form.rule == "squashed") or self._net.atoms > 1:
            raise Declined("the actor is not of the kind that its policy needs")
        self._by_room: dict[int, _Recording] = {}

    def __call__(self, obs: Any) -> Array | None:
        count = len(obs if type(obs) is np.ndarray else next(iter(tree.leaves(obs)), ((), ()))[1])
        room = 1 << (count - 1).bit_length()  # so that a few tapes serve any number of envs
        if (kept := self._by_room.get(room)) is None or not kept[0].take(obs):
            try:
                kept = self._by_room[room] = self._recorded(Staged(obs, room), Tape(room))
            except Declined:
                return None
            if not kept[0].take(obs):
                return None
        _, seen, counted, finish = kept
        if finish is None:
            return None
        if counted[0] != count:
            seen.rows[:count], seen.rows[count:], counted[0] = np.arange(count), 0, count
        seen.tape.play()
        return finish(count)

    def _recorded(self, staged: Staged, tape: Tape) -> _Recording:
        form, rows, count = self._form, np.arange(tape.size), np.array([tape.size])
        has_mask = form.rule in ("greedy", "drawn")
        obs = Observations(tape, staged.columns, rows, has_mask, self._scores, count)
        try:
            require_worthwhile(self._net.weights, tape.size)
            output = self._net.forward(obs).out
            if form.rule == "greedy":
                return staged, obs, count, self._greedy(obs, output)
            if form.rule == "drawn" and not self._net.is_gaussian:
                return staged, obs, count, self._choices(obs, output)
            return staged, obs, count, self._numbers(obs, output)
        except Declined:
            return staged, obs, count, None

    def _greedy(self, obs: Observations, output: Array) -> Finish:
        tape, note_count = obs.tape, self._form.note_count
        q = action_values(tape, output.reshape(-1, len(self._atoms), tape.lanes), self._atoms)
        tape.call(value_losses.greedy, q, obs.mask(len(q), tape.share), act := tape.row(np.int64))

        def finish(count: int) -> Array:
            assert note_count is not None
            note_count(len(q))
            return act[:count].copy()

        return finish

    def _choices(self, obs: Observations, logits: Array) -> Finish:
        form, counts = self._form, choice_sizes(self._form, self._net, obs)
        mask = obs.mask(len(logits), obs.tape.share)
        shape = () if form.dist_fn else form.action_space.shape
        parts = [slice(end - count, end) for count, end in zip(counts, np.cumsum(counts))]
        for part in parts if obs.is_masked else ():
            obs.require_legal(mask[part], obs.tape.share)

        def choose(part: slice, count: int) -> Array:
            scores = logits[part, :count].T
            if form.rng is not None:  # the largest of logits plus Gumbel noise is a draw
                scores = scores + (_torchs_gumbel if form.dist_fn else form.rng.gumbel)(
                    size=scores.shape
                )
            if obs.is_masked:
                scores = np.where(mask[part, :count].T, scores, -np.inf)
            return scores.argmax(1)

        if not shape:
            return partial(choose, parts[0])
        return lambda count: np.stack([choose(part, count) for part in parts], 1).reshape(
            -1, *shape
        )

    def _numbers(self, obs: Observations, output: Any) -> Finish:
        form, width = self._form, self._net.width
        mu, log_sigma = output if self._net.is_gaussian else (output, output)
        shape = None if form.dist_fn or form.action_space is None else form.action_space.shape
        if obs.is_masked or (shape is not None and math.prod(shape) != width):
            raise Declined("the actions have a mask, or do not fit their space")
        shape = (-1, width) if shape is None else (-1, *shape)

        def finish(count: int) -> Array:
            act = mu[:, :count].T
            if form.rng is not None:
                act = act + np.exp(log_sigma[:, :count].T) * self._normal(form.rng, act.shape)
            return (np.tanh(act, order="C") if form.rule == "squashed" else act.copy()).reshape(
                shape
            )

        return finish

    def _normal(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        if self._form.rule == "squashed":
            return rng.standard_normal(shape, np.float32)
        if self._form.dist_fn:
            return torch.randn(shape, dtype=torch.float32).numpy()
        return rng.standard_normal(shape).astype(np.float32)


def _torchs_gumbel(size: tuple[int, ...]) -> Array:
    return -np.log(torch.empty(size, dtype=torch.float32).exponential_().numpy())
