"""One update of DDPG, TD3 or SAC."""

import math
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor

from mylib.engine.cpu import inputs
from mylib.engine.cpu.descent import Descent
from mylib.engine.cpu.inputs import Observations
from mylib.engine.cpu.kernels import actor_losses as losses
from mylib.engine.cpu.kernels import batches, elementwise, value_losses
from mylib.engine.cpu.kernels.calling import Array
from mylib.engine.cpu.layers import Pass, Weight
from mylib.engine.cpu.networks import Network, Reader, followers
from mylib.engine.cpu.steps.parts import Figures, Sample, follow
from mylib.engine.cpu.tape import MOST_TURNS, Tape
from mylib.engine.cpu.watch import Declined, Watch
from mylib.engine.plans import ContinuousForm


class ContinuousStep:
    has_mask = takes_frames = False

    def __init__(self, watch: Watch, form: ContinuousForm) -> None:
        reader, self._form, self._is_soft = Reader(watch), form, form.alpha is not None
        self._actor = self._next_actor = reader.actor(form.actor)
        self._width = width = self._actor.width
        if self._actor.is_gaussian != self._is_soft or self._actor.atoms > 1:
            raise Declined("the actor is not of the kind that its policy needs")
        self._critics = [reader.critic(one.net, width) for one in form.critics]
        self._targets = [reader.critic(one.target, width) for one in form.critics]
        self._following = [p for one in form.critics for p in followers(watch, one.target, one.net)]
        if form.actor_target is not None:
            self._next_actor = reader.actor(form.actor_target)
            self._following += followers(watch, form.actor_target, form.actor)
        widths = {net.width for net in self._critics + self._targets}
        if (
            widths != {1}
            or self._next_actor.width != width
            or self._next_actor.is_gaussian != self._is_soft
        ):
            raise Declined("the actor and the critics do not fit together")
        trained = [*self._critics, self._actor]
        self.weights = [weight for net in trained for weight in net.weights]
        if len(set(self.weights)) < len(self.weights):
            raise Declined("the actor and the critics share a weight")
        optims = [*(one.optim for one in form.critics), form.actor_optim]
        self.descents = [Descent(watch, optim, net.weights) for optim, net in zip(optims, trained)]
        self._alpha, self._log_alpha = np.zeros(1, np.float32), None
        if isinstance(form.alpha, Tensor) and form.alpha_optim is not None:
            self._log_alpha = Weight(form.alpha, watch.array(form.alpha))
            self.descents.append(Descent(watch, form.alpha_optim, [self._log_alpha]))
        elif isinstance(form.alpha, int | float | None):
            self._alpha[0] = form.alpha or 0
        else:
            raise Declined("a fixed alpha is not a number")
        self._noises = WeakKeyDictionary[Tape, Array]()

    def record(self, tape: Tape, sample: Sample) -> Figures:
        names = [f"loss/{one.name}" for one in self._form.critics]
        figures = Figures(*names, "loss/actor", *["loss/alpha", "alpha"] * bool(self._log_alpha))
        figures.begin(tape)
        self._note_temperature(tape, figures)
        target = self._next_value(tape, sample)
        tape.call(value_losses.bootstrap, target, sample.terms)

        act = inputs.numbers(tape, sample.act, sample.obs.rows, self._width)
        tape.clear(errors := tape.row())
        for name, critic, descent in zip(names, self._critics, self.descents):
            q, grad = critic.forward(sample.obs, act), tape.matrix(1)
            td_error, share = value_losses.td_error, sample.share
            tape.call(td_error, q.out[0], target[0], share, 0, grad[0], errors, figures[name])
            q.backward(grad, True, False)
            descent.record(tape, figures.now, sample.spoiled)
            tape.release(*q.held)
        tape.clear(sample.priority)
        tape.call(elementwise.follow, sample.priority, errors, 1 / len(names))

        with tape.every(self._form.actor_period):
            self._improve_actor(tape, sample, figures)
            follow(tape, self._following, self._form.tau)
        figures.end(tape)
        return figures

    def prepare(self, tape: Tape, turns: int) -> None:
        if (rng := self._form.rng) is not None:
            rng.standard_normal(dtype=np.float32, out=self._noises[tape][:turns])

    def reported(self, figures: dict[str, float], update: int) -> dict[str, float]:
        if update % self._form.actor_period:
            del figures["loss/actor"]
        return figures

    def _next_value(self, tape: Tape, sample: Sample) -> Array:
        acting, act, log_prob, _ = self._act(self._next_actor, sample.obs_next, draw=0)
        if (blur := self._form.target_noise) is not None:
            noise, bound = self._noise(tape, 0).ravel(), float(blur.bound or math.inf)
            tape.call(losses.blur, act.ravel(), noise, float(blur.deviation), bound)
        values = [net.forward(sample.obs_next, act) for net in self._targets]
        first, last, target = values[0].out[0], values[-1].out[0], tape.kept(1)
        tape.call(losses.soft_minimum, first, last, self._alpha, log_prob, target[0])
        tape.release(*acting.held, *(matrix for one in values for matrix in one.held))
        return target

    def _improve_actor(self, tape: Tape, sample: Sample, figures: Figures) -> None:
        acting, act, log_prob, noise = self._act(self._actor, sample.obs, draw=1)
        judges = self._critics if self._is_soft else self._critics[:1]
        values, value = [net.forward(sample.obs, act) for net in judges], tape.row()
        tape.call(
            losses.soft_minimum, values[0].out[0], values[-1].out[0], self._alpha, log_prob, value
        )
        tape.clear(of_act := tape.matrix(self._width))
        for own, other in zip(values, reversed(values)):
            grad, loss = tape.matrix(1), figures["loss/actor"]
            tape.call(losses.climb, value, own.out[0], other.out[0], tape.share, grad[0], loss)
            below = own.backward(grad, False, True)
            tape.call(elementwise.add, of_act.ravel(), below[-self._width :].ravel())
            tape.release(below)
        if self._is_soft:
            log_sigma, of_log_sigma = acting.out[1], tape.matrix(self._width)
            kernel, alpha = losses.squash_backward, self._alpha
            tape.call(kernel, of_act, act, log_sigma, noise, alpha, tape.share, of_log_sigma)
        acting.backward((of_act, of_log_sigma) if self._is_soft else of_act, True, False)
        self.descents[len(self._critics)].record(tape, figures.now, sample.spoiled)
        if self._log_alpha is not None:
            log_alpha, grad = self._log_alpha.value.ravel(), self._log_alpha.grad.ravel()
            entropy, loss = float(self._form.target_entropy), figures["loss/alpha"]
            tape.call(losses.temperature_loss, log_alpha, log_prob, tape.share, entropy, grad, loss)
            self.descents[-1].record(tape, figures.now, sample.spoiled)
            self._note_temperature(tape, figures)

    def _act(self, net: Network, obs: Observations, draw: int) -> tuple[Pass, Array, Array, Array]:
        """The actor's pass and its actions. If they are drawn, their log density and noise too."""
        tape, acting = obs.tape, net.forward(obs)
        log_prob = tape.row()
        if not self._is_soft:
            return acting, acting.out, log_prob, tape.zero
        (mu, log_sigma), act, noise = acting.out, tape.kept(self._width), self._noise(tape, draw)
        tape.call(losses.squash, mu, log_sigma, noise, act, log_prob)
        return acting, act, log_prob, noise

    def _noise(self, tape: Tape, draw: int) -> Array:
        shape = (MOST_TURNS, 1 + self._is_soft, tape.size, self._width)
        drawn = self._noises.setdefault(tape, np.zeros(shape, np.float32))
        tape.call(
            batches.transposed_noise, drawn, tape.clock, draw, noise := tape.kept(self._width)
        )
        return noise

    def _note_temperature(self, tape: Tape, figures: Figures) -> None:
        if self._log_alpha is not None:
            log_alpha = self._log_alpha.value.ravel()
            tape.call(losses.temperature, log_alpha, self._alpha, figures["alpha"])
