"""PPO's steps for one discrete choice and plain networks on the CPU, found without autograd."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from mylib.core.overrides import first_override, runs_as_written
from mylib.core.torch_internals import has_hooks
from mylib.data import Batch, to_numpy
from mylib.data.transitions import Transitions
from mylib.engine.by_hand.layers import Dense, activations, backpropagate, layers_of, parts_of
from mylib.engine.by_hand.packed import PackedSteps
from mylib.engine.plans import ClippedForm
from mylib.net.discrete import Actor, Critic
from mylib.net.masks import features_and_mask, masked
from mylib.optim import Objective
from mylib.optim.step import Stepper, step_if_finite

Networks = tuple[list[Dense], list[Dense]]


def networks_of(policy: nn.Module, form: Any) -> Networks | None:
    """The actor's layers and the critic's, unless anything asks for more than the usual loss."""
    if not isinstance(form, ClippedForm) or form.dual_clip or form.value_clip:
        return None
    if has_hooks(policy) or first_override(policy, form.written_for):
        return None
    actor, critic = _layers(form.actor, Actor), _layers(form.critic, Critic)
    if actor and critic and (len(actor[-1].bias), len(critic[-1].bias)) == (form.action_count, 1):
        return actor, critic
    return None


@torch.no_grad()
def steps(
    objective: Objective, nets: Networks, parts: Iterator[Transitions], stepper: Stepper
) -> list[dict[str, float]]:
    (actor, critic), form, optim = nets, objective.form, objective.optim
    weights = [leaf for layer in actor + critic for leaf in (layer.weight, layer.bias)]
    packed = PackedSteps(objective) if PackedSteps.suit(optim, weights) else None
    done: list[dict[str, float]] = []
    for t in parts:
        obs, mask = features_and_mask(t.batch()) if isinstance(t.obs, Batch) else (t.obs, None)
        obs = torch.as_tensor(form.normalize(obs), dtype=torch.float32).reshape(len(t.act), -1)
        acting, valuing = activations(actor, obs), activations(critic, obs)
        log_probs = masked(acting[-1], mask).log_softmax(1).numpy()
        losses, *slopes = _losses_and_slopes(form, t, log_probs, valuing[-1].numpy())
        if done and objective.ends_passes and objective.ends_passes(losses):
            break
        if packed:
            packed.clear()
        else:
            stepper.clear(optim)
        for layers, values, slope in zip(nets, (acting, valuing), slopes):
            backpropagate(layers, values, torch.from_numpy(slope))
        if packed:
            done.append(packed.step(losses, t))
        else:
            done.append(step_if_finite(objective, losses, t, stepper)())
    return done


@np.errstate(all="ignore")  # the step refuses what is not finite, with a better message
def _losses_and_slopes(
    form: ClippedForm, t: Transitions, log_probs: np.ndarray, values: np.ndarray
) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """The losses, then the total's slopes in the logits [B, A] and in the values [B, 1]."""
    count, eps, advantage = len(values), form.eps_clip, t.extras["adv"].numpy()
    taken = np.arange(count), to_numpy(t.act).ravel().astype(int)
    if form.advantage_eps is not None and count > 1:
        advantage = advantage - advantage.sum() / count
        advantage /= np.sqrt(advantage.dot(advantage) / (count - 1)) + form.advantage_eps
    log_ratio = log_probs[taken] - t.extras["logp_old"].numpy()
    ratio = np.exp(log_ratio)
    free = ratio * advantage
    gain = np.minimum(free, np.minimum(np.maximum(ratio, 1 - eps), 1 + eps) * advantage)
    pull = free * (gain == free)  # the gain's slope in the taken action's log probability
    probs = np.exp(log_probs)
    entropies = -(probs * log_probs).sum(1)
    slopes = probs * pull[:, None]
    slopes[taken] -= pull
    if form.entropy_weight:
        slopes += form.entropy_weight * probs * (log_probs + entropies[:, None])
    errors = values.reshape(count) - t.returns.numpy()

    actor, critic, entropy = (x / count for x in (-gain.sum(), errors.dot(errors), entropies.sum()))
    losses = {
        "loss": actor + form.value_weight * critic - form.entropy_weight * entropy,
        "loss/clip": actor,
        "loss/vf": critic,
        "loss/ent": entropy,
        "kl": (ratio - 1 - log_ratio).sum() / count,
        "clip_fraction": (abs(ratio - 1) > eps).sum() / count,
    }
    return losses, slopes / count, errors[:, None] * np.float32(2 * form.value_weight / count)


def _layers(head: Any, kind: Any) -> list[Dense] | None:
    if not runs_as_written(head, kind) or vars(head).get("softmax_output"):
        return None
    trunk, last = parts_of(head.preprocess), layers_of(head.last)
    return [*trunk[0], *last] if trunk and len(trunk) == 1 and last else None
