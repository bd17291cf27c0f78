"""What a policy tells the engine about itself. It is all data, and promises nothing."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from mylib.data.transitions import Reads, Transitions


class FrozenTarget(NamedTuple):
    """A target network that, between copies, always gives the same for the same rows."""

    run: Callable[[Transitions], Any]  # calls it on the next observations
    updates_left: int  # that take their targets before the next copy
    copies: Callable[[], int]  # how many have been made


class UpdatePlan(NamedTuple):
    """An update from drawn rows, in place of the hooks that the class `written_for` has."""

    written_for: type
    reads: Reads
    reward_unit: Callable[[], float]  # what rewards are divided by
    scope: Callable[[], AbstractContextManager[None]]  # surrounds the update
    learn: Callable[[Transitions], tuple[dict[str, float], Tensor | None]]  # figures, priorities
    frozen: FrozenTarget | None
    has_bonus: bool
    is_scheduled: bool  # whether leaving `scope` may change a learning rate
    form: Callable[[], "LearningForm | None"]
    updates_made: Callable[[], int]
    count_update: Callable[[dict[str, float]], dict[str, float]]  # from its figures, what to log


class Returns(NamedTuple):
    """What a value network gives for each action."""

    kind: Literal["mean", "quantiles", "atoms"] = "mean"
    places: Tensor | None = None  # the quantiles' fractions, or the atoms' values


class ValueForm(NamedTuple):
    """The update of DQN or a relative, as the class `written_for` makes it."""

    written_for: type
    model: nn.Module
    optim: Optimizer
    target: nn.Module | None
    target_period: int
    tau: float
    average: nn.Module | None
    average_updates: int
    double: bool
    huber: bool
    advantage_learning: float
    td_priorities: bool = False  # of quantiles
    returns: Returns = Returns()
    conservatism: float | None = None  # the weight of CQL's term


class Blur(NamedTuple):
    deviation: float
    bound: float  # or 0 for none


class ContinuousForm(NamedTuple):
    """The update of DDPG, TD3 or, given an `alpha`, SAC."""

    written_for: type
    actor: nn.Module
    actor_optim: Optimizer
    critics: tuple[Any, ...]  # each has a `name`, a `net`, a `target` and an `optim`
    tau: float
    actor_target: nn.Module | None = None
    actor_period: int = 1
    target_noise: Blur | None = None
    alpha: float | Tensor | None = None  # its logarithm, if it has an optimiser
    alpha_optim: Optimizer | None = None
    target_entropy: float = 0.0
    rng: np.random.Generator | None = None


class Clip(NamedTuple):
    """What PPO adds to A2C."""

    eps: float
    dual: float | None
    values: bool
    advantage_eps: float | None  # added to their deviation, if advantages are standardised
    most_kl: float | None


class GradientForm(NamedTuple):
    """The step of A2C or PPO on one minibatch."""

    written_for: type
    actor: nn.Module
    critic: nn.Module
    optim: Optimizer
    normalizer: nn.Module | None
    action_space: Any
    dist_fn: Callable[..., Any] | None
    max_norm: float | None
    each_group: bool
    value_weight: float
    entropy_weight: float
    clip: Clip | None = None


class ActingForm(NamedTuple):
    """How the `methods` of the class `written_for` come from `net`'s output to an action."""

    written_for: type
    methods: tuple[str, ...]
    net: nn.Module | None
    rule: Literal["greedy", "point", "squashed", "drawn"]
    rng: np.random.Generator | None = None  # or None for the likeliest action
    action_space: Any = None
    dist_fn: Callable[..., Any] | None = None
    normalizer: nn.Module | None = None
    returns: Returns = Returns()
    note_count: Callable[[int], None] | None = None  # is told how many actions there are


LearningForm = ValueForm | ContinuousForm | GradientForm
