"""Checking that a thing is fully understood, and noticing cheaply when it no longer is the same."""

from collections.abc import Callable
from itertools import chain
from operator import attrgetter, is_, itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mylib.core.overrides import first_override, method_names
from mylib.core.torch_internals import gradient_hooks_of, has_hooks, hook_tables, weight_holders

_NOT_IN_THE_MATHS = ("training", "inplace", "in_features", "out_features", "output_dim", "device")


class Declined(Exception):
    """Its message says what the kernels do not understand."""


class Watch:
    """Each method notes how its subject is now, and then raises `Declined` unless that will do.

    So for as long as `holds` is true, translating again would end as it did this time.
    """

    def __init__(self) -> None:
        self._sized: list[dict[Any, Any]] = []
        self._tables: list[Any] = []  # whose values must stay the same objects
        self._readings: list[tuple[Callable[[Any], Any], Any]] = []
        self._classes: set[type] = set()
        self._objects: list[Any] = []
        self._tensors: list[Tensor] = []
        self._trained: list[Tensor] = []

    def policy(self, policy: nn.Module, written_for: type, names: tuple[str, ...] = ()) -> None:
        """Of its methods, those with these `names` or, by default, all."""
        self._instance(
            policy, names := ("__call__", *names) if names else method_names(written_for)
        )
        self.reading(frozenset(names).isdisjoint, vars(policy))
        self._sized += hook_tables(policy) + hook_tables(None)
        if (name := first_override(policy, written_for, names)) or has_hooks(policy):
            raise Declined(f"{type(policy).__name__} has its own {name or 'hook'}")

    def module(self, module: Any, *kinds: type) -> None:
        if not isinstance(module, nn.Module):
            raise Declined("a network is not a module of torch")
        self._instance(module, method_names(type(module)))
        self._sized += [vars(module), *hook_tables(module)]
        self._tables += weight_holders(module).values()
        numbers = [k for k, v in vars(module).items() if isinstance(v, int | float | str)]
        self.entries(vars(module), [name for name in numbers if name not in _NOT_IN_THE_MATHS])
        if type(module) not in kinds:
            raise Declined(f"there are no kernels for {type(module).__name__} in that place")
        if (name := first_override(module, type(module))) or has_hooks(module):
            raise Declined(f"a {type(module).__name__} has its own {name or 'hook'}")

    def array(
        self, tensor: Tensor, dtype: torch.dtype = torch.float32, like: Tensor | None = None
    ) -> np.ndarray:
        """Its memory, which this keeps alive. With four axes, it may have its channels last.

        Args:
            like: a tensor whose numbers must lie in the same order.
        """
        if id(tensor) not in map(id, self._tensors):
            self._tensors.append(tensor)
        is_usual = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
        if not (is_usual and tensor.is_cpu and tensor.dtype == dtype and _is_dense(tensor)):
            raise Declined(f"a tensor is not contiguous {dtype} on the CPU")
        if like is not None and tensor.is_contiguous() != like.is_contiguous():
            raise Declined("two tensors that belong together are laid out differently")
        return tensor.detach().numpy()

    def trained(self, weight: Tensor) -> None:
        self._trained.append(weight)
        if not weight.requires_grad or any(gradient_hooks_of(weight)):
            raise Declined("a weight is frozen, or has a hook")

    def reading(self, read: Callable[[Any], Any], subject: Any) -> None:
        self._readings.append((read, subject))

    def table(self, table: dict[Any, Any]) -> None:
        self._tables.append(table)

    def sizes(self, *tables: Any) -> None:
        self._sized += tables

    def entries(self, table: dict[str, Any], keys: list[str]) -> None:
        if keys:
            self._readings.append((itemgetter(*keys), table))

    def methods(self, kind: type, names: tuple[str, ...]) -> None:
        if names and kind not in self._classes:
            self._classes.add(kind)
            self._readings.append((attrgetter(*names), kind))

    def close(self) -> None:
        """Call it once all is noted, and again after noting or changing more."""
        tables = [*self._sized, *self._tables]
        self._empty, self._filled = [one for one in tables if not one], list(filter(None, tables))
        self._values = [table.values() for table in self._tables if table]
        self._members = list(chain.from_iterable(self._values))
        self._matrices = [
            one for one in self._tensors if type(one) is nn.Parameter and one.ndim > 1
        ]
        self._filters = [one for one in self._tensors if one.ndim == 4]
        self._seen = self._look()

    def holds(self) -> bool:
        """It is made of calls that loop in C, as it runs before every round."""
        try:
            if any(self._empty) or self._look() != self._seen:
                return False
        except (AttributeError, KeyError, RuntimeError):  # something is gone, or is a tensor now
            return False
        return all(map(is_, chain.from_iterable(self._values), self._members))

    def _instance(self, instance: Any, methods: tuple[str, ...]) -> None:
        self._objects.append(instance)
        self.methods(type(instance), methods)

    def _look(self) -> list[Any]:
        return [
            *map(len, self._filled),
            *map(type, self._objects),
            *[read(subject) for read, subject in self._readings],
            *map(Tensor.data_ptr, self._tensors),
            *map(Tensor.is_contiguous, self._matrices),
            *map(Tensor.stride, self._filters),
            *map(_REQUIRES_GRAD, self._trained),
            any(chain.from_iterable(map(gradient_hooks_of, self._trained))),
        ]


def _is_dense(tensor: Tensor) -> bool:
    return tensor.is_contiguous() or tensor.is_contiguous(memory_format=torch.channels_last)


_REQUIRES_GRAD = attrgetter("requires_grad")
