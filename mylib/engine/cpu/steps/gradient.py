"""One minibatch of A2C or PPO."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mylib.engine.cpu import inputs
from mylib.engine.cpu.descent import Descent
from mylib.engine.cpu.distributions import choice_sizes, fitted_actor, statistics_of
from mylib.engine.cpu.inputs import Observations
from mylib.engine.cpu.kernels import gradient_losses as losses
from mylib.engine.cpu.kernels.calling import Array
from mylib.engine.cpu.layers import Fork, Pass
from mylib.engine.cpu.networks import Reader, chained
from mylib.engine.cpu.steps.parts import Figures
from mylib.engine.cpu.watch import Declined, Watch
from mylib.engine.plans import GradientForm

#: Records a distribution's backward pass, given the loss's slope in the log probability.
Slopes = Callable[[Array], Any]


class GradientStep:
    def __init__(self, watch: Watch, form: GradientForm) -> None:
        reader, self._form = Reader(watch), form
        self._actor = actor = fitted_actor(watch, reader.actor(form.actor), form)
        self._critic = critic = reader.critic(form.critic)
        if set(actor.weights) & set(critic.weights) and not actor.head:
            raise Declined("the critic is built on the actor's output")
        self.scores = statistics_of(watch, form.normalizer)
        self.fields = ["obs", "act", "adv", "returns", *["logp_old", "v_s"] * bool(form.clip)]
        self.weights = list(dict.fromkeys(self._actor.weights + self._critic.weights))
        self.descents = [Descent(watch, form.optim, self.weights, form.max_norm, form.each_group)]

    def record(
        self, obs: Observations, columns: dict[str, Any], spoiled: Callable[[], Exception]
    ) -> Figures:
        tape, form, clip = obs.tape, self._form, self._form.clip
        own = ("loss/actor",) if clip is None else ("loss/clip",)
        drift = () if clip is None else ("kl", "clip_fraction")
        figures = Figures("loss", *own, "loss/vf", "loss/ent", *drift)
        both = self._forward(obs)
        (output, values), heads = both.out, self._critic.width
        log_prob, entropy, pull = tape.row(), tape.row(), tape.row()
        tape.clear(log_prob)
        tape.clear(entropy)
        distribution = self._gaussian if self._actor.is_gaussian else self._choices
        slopes = distribution(obs, output, columns["act"], log_prob, entropy)

        (advantage,) = inputs.numbers(tape, columns["adv"], obs.rows, 1)
        old = returns = inputs.numbers(tape, columns["returns"], obs.rows, heads)
        size, loss, value_clip = tape.size, figures[own[0]], math.inf
        if clip is None:
            tape.call(losses.plain_surrogate, log_prob, advantage, size, pull, loss)
        else:
            if clip.advantage_eps is not None and size > 1:
                tape.call(losses.standardize_advantages, advantage, size, float(clip.advantage_eps))
            (before,) = inputs.numbers(tape, columns["logp_old"], obs.rows, 1)
            eps, dual, kl = float(clip.eps), float(clip.dual or 0), figures["kl"]
            kernel = losses.clipped_surrogate
            tape.call(kernel, log_prob, before, advantage, size, eps, dual, pull, loss, kl)
            if clip.most_kl is not None:
                tape.call(
                    losses.halt_if_drifted, kl, float(clip.most_kl), tape.clock, halt=_quietly
                )
            if clip.values:
                old, value_clip = inputs.numbers(tape, columns["v_s"], obs.rows, heads), eps
        of_values, weight, loss = tape.matrix(heads), float(form.value_weight), figures["loss/vf"]
        share = tape.share
        tape.call(
            losses.value_error, values, returns, old, value_clip, share, weight, of_values, loss
        )
        tape.call(
            losses.total_loss, entropy, share, weight, float(form.entropy_weight), figures.now
        )

        both.backward((slopes(pull), of_values), True, False)
        self.descents[0].record(tape, figures.now, spoiled)
        figures.end(tape)
        return figures

    def _forward(self, obs: Observations) -> Pass:
        """Of the actor and the critic, as a pair."""
        actor, critic = self._actor, self._critic
        if actor.trunk is critic.trunk:
            heads = Fork(chained(actor.head), chained(critic.head))
            return chained([*actor.trunk, heads]).forward(obs.tape, obs.features(actor.input))
        acting, valuing = actor.forward(obs), critic.forward(obs)

        def backward(grads: Any, learns: bool, wants_input: bool) -> None:
            valuing.backward(grads[1], learns, False)
            acting.backward(grads[0], learns, False)

        return Pass((acting.out, valuing.out), backward, [])

    def _choices(
        self, obs: Observations, logits: Array, column: Any, log_prob: Array, entropy: Array
    ) -> Slopes:
        tape, counts = obs.tape, choice_sizes(self._form, self._actor, obs)
        act, mask = (
            inputs.actions(tape, column, obs.rows, counts),
            obs.mask(len(logits), tape.share),
        )
        parts = [slice(end - count, end) for count, end in zip(counts, np.cumsum(counts))]
        for part, taken in zip(parts, act):
            if obs.is_masked and len(parts) > 1:
                obs.require_legal(mask[part], tape.share)
            tape.call(losses.categorical, logits[part], mask[part], taken, log_prob, entropy)

        def slopes(pull: Array) -> Array:
            grad, weight = tape.matrix(len(logits)), float(self._form.entropy_weight)
            for part, taken in zip(parts, act):
                kernel = losses.categorical_backward
                tape.call(kernel, logits[part], taken, pull, tape.share, weight, grad[part])
            return grad

        return slopes

    def _gaussian(
        self, obs: Observations, output: Any, column: Any, log_prob: Array, entropy: Array
    ) -> Slopes:
        if obs.is_masked:
            raise Declined("continuous actions have a mask")
        tape, (mu, log_sigma) = obs.tape, output
        act = inputs.numbers(tape, column, obs.rows, len(mu))
        tape.call(losses.gaussian, mu, log_sigma, act, log_prob, entropy)

        def slopes(pull: Array) -> tuple[Array, Array]:
            of_mu, of_log_sigma = tape.matrix(len(mu)), tape.matrix(len(mu))
            kernel, weight = losses.gaussian_backward, float(self._form.entropy_weight)
            tape.call(kernel, mu, log_sigma, pull, tape.share, weight, of_mu, of_log_sigma)
            return of_mu, of_log_sigma

        return slopes


def _quietly() -> None:
    """Straying too far ends an update, and is no error."""
