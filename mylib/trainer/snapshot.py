"""A copy of a policy that can act while the original learns."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from mylib.policy import BasePolicy

_SCALARS = (int, float, str)
_WEIGHT_HOLDERS = ("_modules", "_parameters", "_buffers")


class Snapshot:
    """Has weights of its own, and takes every other attribute from the policy as it is now."""

    def __init__(self, policy: BasePolicy) -> None:
        self._policy = policy
        # What does not act in training is shared and not copied.
        idle = policy.resting_modules()
        twins: dict[int, Any] = {id(module): module for module in idle}
        self._holders = copy.deepcopy({key: vars(policy)[key] for key in _WEIGHT_HOLDERS}, twins)
        self._sources = [t for t in (*policy.parameters(), *policy.buffers()) if id(t) in twins]
        self._copies = [twins[id(tensor)] for tensor in self._sources]
        modules = [(twins.get(id(module), module), module) for module in policy.modules()]
        self._modules = [(own, source) for own, source in modules if own is not source]

    @contextmanager
    def acting(self) -> Iterator[BasePolicy]:
        """The policy as it is now. What acting sets on it, such as a counter, is carried back."""
        with torch.no_grad():
            for own, source in zip(self._copies, self._sources):
                own.copy_(source)
        for own, module in self._modules:  # a hook may have set, say, a temperature
            vars(own).update({k: v for k, v in vars(module).items() if isinstance(v, _SCALARS)})
        before = {**vars(self._policy), **self._holders}
        actor = object.__new__(type(self._policy))
        vars(actor).update(before)
        yield actor
        for key, value in vars(actor).items():
            if key not in before or value is not before[key]:
                vars(self._policy)[key] = value
