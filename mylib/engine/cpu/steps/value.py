"""One update of DQN, QR-DQN, C51 or discrete CQL."""

import numpy as np

from mylib.engine.cpu import inputs
from mylib.engine.cpu.descent import Descent
from mylib.engine.cpu.frames import Frames
from mylib.engine.cpu.kernels import value_losses as losses
from mylib.engine.cpu.kernels.calling import Array
from mylib.engine.cpu.networks import Network, Reader, followers
from mylib.engine.cpu.steps.parts import Figures, Sample, follow
from mylib.engine.cpu.tape import Tape
from mylib.engine.cpu.watch import Declined, Watch
from mylib.engine.plans import Returns, ValueForm

_LEAST_PAIRS = 2**17  # of quantiles in a part, or it is not worth another thread's while


class ValueStep:
    has_mask = True

    def __init__(self, watch: Watch, form: ValueForm) -> None:
        reader, self._form = Reader(watch), form
        self._model = self._target = reader.actor(form.model)
        if form.target is not None:
            self._target = reader.actor(form.target)
            self._to_target = followers(watch, form.target, form.model)
        if form.average is not None:
            reader.actor(form.average)
            self._to_average = followers(watch, form.average, form.model)
        self._atoms = atoms_of(watch, self._model, form.returns)
        if self._target.width != self._model.width or self._target.atoms != self._model.atoms:
            raise Declined("a target network differs from the one that it follows")
        self._places = None if form.returns.places is None else watch.array(form.returns.places)
        self.weights, self.takes_frames = self._model.weights, isinstance(self._model.input, Frames)
        self.descents = [Descent(watch, form.optim, self.weights)]

    def record(self, tape: Tape, sample: Sample) -> Figures:
        form, shape = self._form, (-1, len(self._atoms), tape.lanes)
        extra = ("loss/qr", "loss/cql") if form.conservatism is not None else ()
        figures = Figures("loss", *extra, *["overshoot"] * (form.returns.kind == "atoms"))
        figures.begin(tape)
        following = self._next_value(tape, sample)
        if form.target is not None:
            with tape.every(form.target_period):
                follow(tape, self._to_target, form.tau)

        online = self._model.forward(sample.obs)
        output = online.out.reshape(shape)
        (act,) = inputs.actions(tape, sample.act, sample.obs.rows, [len(output)])
        mask = sample.obs.mask(len(output), tape.share)
        taken, of_taken, grad = (
            tape.matrix(rows) for rows in (shape[1], shape[1], len(online.out))
        )
        tape.call(losses.at_actions, output, act, taken)
        if form.advantage_learning or form.conservatism is not None:
            q = action_values(tape, output, self._atoms)
        if share := float(form.advantage_learning):
            tape.call(losses.widen_gaps, q, mask, act, tape.size, share, sample.terms[0])
        self._loss(tape, sample, taken, following, of_taken, figures)
        tape.call(losses.at_actions_backward, of_taken, act, grad.reshape(shape))
        if form.conservatism is not None:
            gap, weight = losses.conservative_gap, float(form.conservatism)
            tape.call(gap, q, mask, act, tape.size, weight, grad.reshape(shape), figures.now)
        online.backward(grad, True, False)
        self.descents[0].record(tape, figures.now, sample.spoiled)

        if form.average is not None:
            follow(tape, self._to_average, 1 / form.average_updates)
        figures.end(tape)
        return figures

    def prepare(self, tape: Tape, turns: int) -> None:
        """It draws nothing but its rows."""

    def reported(self, figures: dict[str, float], update: int) -> dict[str, float]:
        return figures

    def _next_value(self, tape: Tape, sample: Sample) -> Array:
        """The target network's output [N, B] for the best next action."""
        shape = (-1, len(self._atoms), tape.lanes)
        valued = self._target.forward(sample.obs_next)
        double = self._form.double and self._target is not self._model
        chooser = self._model.forward(sample.obs_next) if double else valued
        q = action_values(tape, chooser.out.reshape(shape), self._atoms)
        best, following = tape.row(np.int64), tape.kept(len(self._atoms))
        tape.call(losses.greedy, q, sample.obs_next.mask(len(q), sample.terms[2]), best)
        tape.call(losses.at_actions, valued.out.reshape(shape), best, following)
        tape.release(*valued.held, *(chooser.held if double else ()))
        return following

    def _loss(
        self, tape: Tape, sample: Sample, taken: Array, target: Array, grad: Array, figures: Figures
    ) -> None:
        kind, huber = self._form.returns.kind, int(self._form.huber)
        share, priority = sample.share, sample.priority
        loss = figures["loss" if self._form.conservatism is None else "loss/qr"]
        tape.clear(priority)
        if kind == "atoms":
            projected, excess = tape.kept(len(taken)), figures["overshoot"]
            tape.call(
                losses.project, target, sample.terms, self._atoms, tape.size, projected, excess
            )
            tape.call(
                losses.cross_entropy, taken, projected, share, tape.size, grad, priority, loss
            )
            return
        tape.call(losses.bootstrap, target, sample.terms)
        if kind == "mean":
            tape.call(losses.td_error, taken[0], target[0], share, huber, grad[0], priority, loss)
        else:
            assert self._places is not None
            fractions, sums = self._places.ravel(), tape.kept(2 * len(taken))
            costs, sizes = np.split(sums, 2)
            for part in tape.in_parts(len(taken), _LEAST_PAIRS / target.size, 1):
                rows = (one[part] for one in (taken, fractions, grad, costs, sizes))
                tape.call(losses.quantile_loss, *rows, target, share, huber, len(taken))
            tape.call(losses.total_quantile_loss, costs, sizes, priority, loss)
            if self._form.td_priorities:
                tape.call(losses.error_in_mean, taken, target, priority)


def atoms_of(watch: Watch, net: Network, returns: Returns) -> Array:
    """What an action's outputs are multiplied by, and then summed, for its value."""
    count = 1 if returns.places is None else returns.places.numel()
    if net.atoms != count or net.is_gaussian:
        raise Declined(f"the network does not give {count} numbers for each action")
    if returns.kind == "atoms" and returns.places is not None:
        return watch.array(returns.places)
    return np.full(count, 1 / count, np.float32)


def action_values(tape: Tape, output: Array, atoms: Array) -> Array:
    if len(atoms) == 1:
        return output[:, 0]
    tape.call(losses.expected_values, output, atoms, q := tape.kept(len(output)))
    return q
