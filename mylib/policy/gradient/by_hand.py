"""PPO's steps for one discrete choice and plain networks on the CPU, found without autograd."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces

from mylib.core.overrides import runs_as_written
from mylib.data import Batch, to_numpy
from mylib.net.dense import Dense, activations, backpropagate
from mylib.net.discrete import Actor, Critic
from mylib.net.optimize import clear_gradients, step_if_finite
from mylib.net.packed import PackedSteps
from mylib.net.plain import layers_of, parts_of

if TYPE_CHECKING:
    from mylib.policy.gradient.ppo import PPOPolicy


def networks_of(policy: "PPOPolicy") -> tuple[list[Dense], list[Dense]] | None:
    """The actor's layers and the critic's, unless anything asks for more than the usual loss."""
    is_usual = (
        policy.dist_fn is None
        and isinstance(policy.action_space, spaces.Discrete)
        and not (policy._dual_clip or policy._value_clip)
        and policy._bonus_discount is None
        and policy._compile_options is None
        and not torch.is_autocast_enabled("cpu")
    )
    if is_usual and (actor := _layers(policy.actor, Actor)):
        return (actor, critic) if (critic := _layers(policy.critic, Critic)) else None
    return None


@torch.no_grad()
def descend_all(
    policy: "PPOPolicy", actor: list[Dense], critic: list[Dense], parts: Iterator[Batch]
) -> list[dict[str, float]]:
    """What `PGPolicy._descend_all` does."""
    steps: list[dict[str, float]] = []
    optim, clipping = policy.optim, (policy._grad_norm, policy._clip_apart)
    weights = [leaf for layer in actor + critic for leaf in (layer.weight, layer.bias)]
    packed = PackedSteps(optim, *clipping) if PackedSteps.suit(optim, weights) else None
    for part in parts:
        obs = torch.as_tensor(part.features, dtype=torch.float32).reshape(len(part.act), -1)
        acting, valuing = activations(actor, obs), activations(critic, obs)
        log_probs = policy._distribution(acting[-1], vars(part).get("mask"))._log_probs()[0]
        losses, *slopes = _losses_and_slopes(policy, part, log_probs.numpy(), valuing[-1].numpy())
        if steps and policy._has_moved_too_far(losses):
            break
        if packed:
            packed.clear()
        else:
            clear_gradients(optim)
        for layers, values, slope in zip((actor, critic), (acting, valuing), slopes):
            backpropagate(layers, values, torch.from_numpy(slope))
        if packed:
            steps.append(packed.step(losses, part))
        else:
            steps.append(step_if_finite(optim, losses, part, *clipping)())
    return steps


@np.errstate(all="ignore")  # the step refuses what is not finite, with a better message
def _losses_and_slopes(
    policy: "PPOPolicy", rows: Batch, log_probs: np.ndarray, values: np.ndarray
) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """`PPOPolicy._losses`, then the total's slopes in the logits [B, A] and the values [B, 1]."""
    count, eps = len(values), policy._eps_clip
    advantage, taken = rows.adv.numpy(), (np.arange(count), to_numpy(rows.act).ravel().astype(int))
    if policy._norm_adv and count > 1:
        advantage = advantage - advantage.sum() / count
        advantage /= np.sqrt(advantage.dot(advantage) / (count - 1)) + policy._eps
    log_ratio = log_probs[taken] - rows.logp_old.numpy()
    ratio = np.exp(log_ratio)
    free = ratio * advantage
    gain = np.minimum(free, np.minimum(np.maximum(ratio, 1 - eps), 1 + eps) * advantage)
    pull = free * (gain == free)  # the gain's slope in the taken action's log probability
    probs = np.exp(log_probs)
    entropies = -(probs * log_probs).sum(1)
    slopes = probs * pull[:, None]
    slopes[taken] -= pull
    if policy._weight_ent:
        slopes += policy._weight_ent * probs * (log_probs + entropies[:, None])
    errors = values.reshape(count) - rows.returns.numpy()

    actor, critic, entropy = (x / count for x in (-gain.sum(), errors.dot(errors), entropies.sum()))
    losses = {
        "loss": actor + policy._weight_vf * critic - policy._weight_ent * entropy,
        "loss/clip": actor,
        "loss/vf": critic,
        "loss/ent": entropy,
        "kl": (ratio - 1 - log_ratio).sum() / count,
        "clip_fraction": (abs(ratio - 1) > eps).sum() / count,
    }
    return losses, slopes / count, errors[:, None] * np.float32(2 * policy._weight_vf / count)


def _layers(head: Any, kind: Any) -> list[Dense] | None:
    if not runs_as_written(head, kind) or vars(head).get("softmax_output"):
        return None
    trunk, last = parts_of(head.preprocess), layers_of(head.last)
    return [*trunk[0], *last] if trunk and len(trunk) == 1 and last else None
