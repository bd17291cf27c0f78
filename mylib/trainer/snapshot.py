"""A copy of a policy that can act while the original learns."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from mylib.core.torch_internals import weight_holders
from mylib.policy import BasePolicy

_SCALARS = (int, float, str)


class Snapshot:
    """Has weights of its own, and takes every other attribute from the policy as it is now."""

    def __init__(self, policy: BasePolicy) -> None:
        # It may wrap others, whose ε and generators must be as current as its own.
        policies = [one for one in policy.modules() if isinstance(one, BasePolicy)]
        twins: dict[int, Any] = {id(one): copy.copy(one) for one in policies}
        # What does not act in training is shared and not copied.
        twins |= {id(module): module for one in policies for module in one.resting_modules()}
        self._policies = [
            (twins[id(one)], one, copy.deepcopy(weight_holders(one), twins))
            for one in policies
            if twins[id(one)] is not one
        ]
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
        befores = [vars(source) | holders for _, source, holders in self._policies]
        for (twin, _, _), before in zip(self._policies, befores):
            vars(twin).clear()
            vars(twin).update(before)
        yield self._policies[0][0]
        for (twin, original, _), before in zip(self._policies, befores):
            for key, value in vars(twin).items():
                if key not in before or value is not before[key]:
                    vars(original)[key] = value
