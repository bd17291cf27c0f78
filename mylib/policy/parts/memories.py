"""An actor and a critic that share a `Memory`."""

from typing import Any

import numpy as np
from torch import nn

from mylib.core.errors import UsageError
from mylib.data import Batch, ReplayBuffer
from mylib.net import continuous, discrete
from mylib.net.memory import Memory


def has_memory(actor: nn.Module, critic: nn.Module) -> bool:
    """Whether they have a `Memory`, which must be where it can be trained through time."""
    found = {part for net in (actor, critic) for part in net.modules() if isinstance(part, Memory)}
    heads = isinstance(actor, discrete.Actor | continuous.ActorProb) and isinstance(
        critic, discrete.Critic
    )
    if found and not (heads and found == {actor.preprocess} == {critic.preprocess}):
        raise UsageError(
            "one Memory must be the preprocess_net of both the actor (a discrete.Actor or an "
            "ActorProb) and the critic (a discrete.Critic, whatever the actions are)"
        )
    return bool(found)


def stored_states(buffer: ReplayBuffer, indices: np.ndarray) -> tuple[Any, Any]:
    """The states with which each row's `obs` and `obs_next` are to be shown to a `Memory`.

    The second is from before any reset, so a final observation is valued within its own episode.
    """
    if "state_before" not in (stored := buffer.get(indices, "policy", Batch(), stack_num=1)):
        raise UsageError("a recurrent policy can learn only from steps that it chose itself")
    return stored.state_before, stored.hidden_state
