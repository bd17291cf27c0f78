"""What an update reads: drawn rows, each with what followed it."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from mylib.core.devices import sent
from mylib.core.errors import UsageError
from mylib.data.batch import Batch, wrap
from mylib.losses import nstep_terms

Obs = Any  # an array or a tensor, or a `Batch` of them


class Reads(NamedTuple):
    """What a policy needs of a buffer. With no steps, it needs nothing that follows a row."""

    n_step: int
    gamma: float
    fields: tuple[str, ...] = ()  # that its networks may look at, beside the observation


class Lookahead(NamedTuple):
    """The steps that follow some rows: n, or fewer at the end of an episode or of the data."""

    last: np.ndarray  # [B], the rows whose next observation is valued
    reward: np.ndarray  # [B] or [B, K], discounted and summed
    discount: np.ndarray  # [B], of that value; 0 after a termination


class Transitions(NamedTuple):
    """A batch to learn from. A loss reads the first four fields, and a target the others."""

    obs: Obs
    act: Any
    weight: Any  # importance weights [B] or None, and never priorities
    extras: dict[str, Any]  # other fields of the rows, and what was computed from them
    obs_next: Obs = None  # n steps on
    next_extras: dict[str, Any] = {}  # those of the row that led there
    lookahead: Lookahead | None = None

    @classmethod
    def of(cls, batch: Batch) -> "Transitions":
        """For a loss: the rows of a batch that `process_fn` has given its targets."""
        extras = dict(vars(batch))
        return cls(extras.pop("obs"), extras.pop("act"), extras.pop("weight", None), extras)

    @classmethod
    def ending_in(cls, rows: Batch) -> "Transitions":
        """For a target: those whose returns stop at these rows."""
        extras = dict(vars(rows))
        return cls(None, None, None, {}, require_next(extras.pop("obs_next")), extras)

    @property
    def returns(self) -> Tensor:
        return self.extras["returns"]

    def batch(self, **others: Any) -> Batch:
        """The rows, as a policy's `forward` takes them."""
        return wrap({"obs": self.obs, "act": self.act, **self.extras, **others})

    def following(self) -> Batch:
        """The same for the next observations, which it takes with `input="obs_next"`."""
        return wrap({"obs_next": self.obs_next, **self.next_extras})

    def plus(self, extras: dict[str, Any]) -> "Transitions":
        return self._replace(extras=self.extras | extras)

    def mean(self, losses: Tensor) -> Tensor:
        """Of losses [B], by their importance weights."""
        return weighted_mean(losses, self.weight)


def weighted_mean(losses: Tensor, weight: Any) -> Tensor:
    return (losses if weight is None else losses * sent(weight, losses.device, losses.dtype)).mean()


def require_next(obs_next: Obs) -> Obs:
    if isinstance(obs_next, Batch) and not obs_next:
        raise UsageError("the buffer has no obs_next: add it, or set ignore_obs_next=True")
    return obs_next


def look_ahead(buffer: Any, indices: np.ndarray, n_step: int, gamma: float) -> Lookahead:
    rows, steps = buffer.future_rows(indices, n_step)
    last, shown = rows[:, -1], buffer.as_drawn()
    return Lookahead(last, *nstep_terms(shown.rew[rows], steps, shown.terminated[last], gamma))


def read_transitions(buffer: Any, indices: np.ndarray, reads: Reads) -> Transitions:
    t = Transitions.of(buffer.read_fields(indices, ("obs", "act", "rew", "weight", *reads.fields)))
    if not reads.n_step:
        return t
    ahead = look_ahead(buffer, indices, reads.n_step, reads.gamma)
    last = vars(buffer.read_fields(ahead.last, ("obs_next", "terminated", *reads.fields)))
    obs_next = require_next(last.pop("obs_next"))
    return t._replace(obs_next=obs_next, next_extras=last, lookahead=ahead)
