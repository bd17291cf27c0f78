"""An actor and a critic that are two heads on one network, which then need run only once."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from mylib.core.errors import UsageError
from mylib.core.overrides import runs_as_written
from mylib.data import Batch, ReplayBuffer, tree
from mylib.data.batch import wrap
from mylib.net import continuous, discrete
from mylib.net.memory import Memory


def is_shared(actor: Any, critic: Any) -> bool:
    return (
        runs_as_written(actor, discrete.Actor, continuous.ActorProb)
        and runs_as_written(critic, discrete.Critic)
        and actor.preprocess is critic.preprocess
    )


def run_once(actor: Any, critic: Any, rows: Batch) -> tuple[Any, Tensor]:
    """The actor's output and the critic's."""
    if isinstance(net := actor.preprocess, Memory):
        has_memory(actor, critic)  # either may have been changed since the policy was made
        features = net.unroll(rows.features, rows.state, rows.starts)
    else:
        features, _ = net(rows.features, None)
    return actor._head(features), critic.last(features)


def has_memory(actor: nn.Module, critic: nn.Module) -> bool:
    """Whether they have a `Memory`, which must be where it can be trained through time."""
    found = {part for net in (actor, critic) for part in net.modules() if isinstance(part, Memory)}
    if found and not (is_shared(actor, critic) and found == {actor.preprocess}):
        raise UsageError(
            "one Memory must be the preprocess_net of both the actor (a discrete.Actor or an "
            "ActorProb) and the critic (a discrete.Critic, whatever the actions are), which "
            "may have no hook and no method replaced"
        )
    return bool(found)


def stored_states(buffer: ReplayBuffer, indices: np.ndarray) -> Batch:
    """The states with which each row's `obs` and `obs_next` are to be shown to a `Memory`.

    The second is from before any reset, so a final observation is valued within its own episode.
    """
    if "state_before" not in (stored := buffer.get(indices, "policy", Batch(), stack_num=1)):
        raise UsageError("a recurrent policy can learn only from steps that it chose itself")
    return Batch(obs=stored.state_before, obs_next=stored.hidden_state)


def next_rows(batch: Batch, index: np.ndarray) -> Batch:
    """What it takes to value the next observations of some rows."""
    keys = ("obs_next", "act", "starts", "states")
    return wrap({key: tree.take(batch[key], index) for key in keys if key in batch})
