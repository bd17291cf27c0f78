"""The distributions that a policy draws its actions from when it is given no `dist_fn`.

They skip the checks of `torch.distributions`, which take longer than a small network does, and
they draw from the policy's own generator.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.env.actions import choice_counts, require_legal_action
from mylib.net.masks import masked

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2

Generator = np.random.Generator | None


class Choices:
    """Independent categorical choices. Their logits, and any mask, are joined end to end."""

    def __init__(self, shape: tuple[int, ...], counts: list[int], logits: Any, mask: Any) -> None:
        if not isinstance(logits, Tensor) or logits.shape[1:] != (sum(counts),):
            found = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise UsageError(f"the actor must give [batch, {sum(counts)}] logits, but gave {found}")
        logits, self._shape = masked(logits, mask), shape
        self._parts = [logits] if len(counts) == 1 else logits.split(counts, 1)
        self._normalized: list[Tensor] = []
        if isinstance(mask, np.ndarray) and len(counts) > 1:
            for part in np.split(mask, np.cumsum(counts)[:-1], 1):
                require_legal_action(part)

    @property
    def mode(self) -> Tensor:
        return self._joined([part.argmax(1) for part in self._parts])

    def sample(self, rng: Generator = None) -> Tensor:
        """The largest of logits plus Gumbel noise is drawn with the softmax's probabilities."""
        noises = ((rng or np.random).gumbel(size=part.shape) for part in self._parts)
        return self._joined(
            [(part + sent(z, part.device)).argmax(1) for part, z in zip(self._parts, noises)]
        )

    def log_prob(self, act: Tensor) -> Tensor:
        taken, parts = act.reshape(len(act), -1).long(), self.log_probs()
        if len(parts) == 1:
            return parts[0].gather(1, taken).view(-1)
        return torch.cat([p.gather(1, a) for p, a in zip(parts, taken.split(1, 1))], 1).sum(1)

    def entropy(self) -> Tensor:
        parts = self.log_probs()
        log_probs = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        return -(log_probs.exp() * log_probs).sum(1)

    def divergence_from(self, old: "Choices") -> Tensor:
        ours, theirs = (torch.cat(one.log_probs(), 1) for one in (self, old))
        return (theirs.exp() * (theirs - ours)).sum(1)

    def log_probs(self) -> list[Tensor]:
        self._normalized = self._normalized or [part.log_softmax(1) for part in self._parts]
        return self._normalized

    def _joined(self, choices: list[Tensor]) -> Tensor:
        return torch.stack(choices, 1).view(-1, *self._shape) if self._shape else choices[0]


class Gaussian:
    """Independent normal numbers, from an actor's `(mu, sigma)`."""

    def __init__(self, shape: tuple[int, ...], output: Any, mask: Any) -> None:
        if mask is not None:
            raise UsageError("continuous actions cannot have a mask")
        if not (isinstance(output, tuple) and output[0].shape[1:] == (math.prod(shape),)):
            raise UsageError(
                f"the actor must give (mu, sigma) of [batch, {math.prod(shape)}], as ActorProb does"
            )
        (self.mean, self.stddev), self._shape = output, shape

    @property
    def mode(self) -> Tensor:
        return self.mean.reshape(-1, *self._shape)

    def sample(self, rng: Generator = None) -> Tensor:
        mean = self.mean
        noise = sent((rng or np.random).standard_normal(mean.shape), mean.device, mean.dtype)
        return mean.addcmul(self.stddev, noise).detach().reshape(-1, *self._shape)

    def log_prob(self, act: Tensor) -> Tensor:
        score = (act.reshape(self.mean.shape).to(self.mean.dtype) - self.mean) / self.stddev
        return -(score.square() / 2 + self.stddev.log() + _LOG_ROOT_TWO_PI).sum(1)

    def entropy(self) -> Tensor:
        return (self.stddev.log() + (0.5 + _LOG_ROOT_TWO_PI)).sum(1)

    def divergence_from(self, old: "Gaussian") -> Tensor:
        ratio, gap = old.stddev / self.stddev, (old.mean - self.mean) / self.stddev
        return ((ratio.square() + gap.square() - 1) / 2 - ratio.log()).sum(1)


def distribution_for(space: spaces.Space[Any] | None) -> Callable[[Any, Any], Choices | Gaussian]:
    """A function of an actor's output and an action mask, which may be None."""
    if isinstance(space, spaces.Box):
        return partial(Gaussian, space.shape)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return partial(Choices, space.shape or (), choice_counts(space))
    raise UsageError(
        f"without a dist_fn, action_space must be Discrete, MultiDiscrete or a Box, not {space}"
    )


def log_prob(dist: Any, act: Tensor) -> Tensor:
    """[B], whether or not `dist` sums over an action's parts itself."""
    parts = dist.log_prob(act)
    return parts if parts.ndim == 1 else parts.flatten(1).sum(1)


def divergence(old: Any, new: Any) -> Tensor:
    """The mean of KL(old ‖ new)."""
    if isinstance(new, Choices | Gaussian):
        return new.divergence_from(old).mean()
    parts = torch.distributions.kl_divergence(old, new)
    return parts.sum() / len(parts)
