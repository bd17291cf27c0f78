"""State that a class declares: all that training depends on, beyond weights and settings."""

import copy
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from mylib.core.construction import construction_of
from mylib.core.errors import UsageError
from mylib.core.migrations import STATE_FORMAT, migrated_state
from mylib.core.plain import from_plain, to_plain

_NUMERIC = (bool, int, float, np.number, np.bool_, np.ndarray, torch.Tensor)
_FRAME = ("format", "settings", "added")


class Stateful:
    """Gives `get_state` and `set_state` to a class that lists its keys, as each subclass may."""

    #: For each key that this class adds, the dotted path of the attribute that is stored there.
    _stored_keys: ClassVar[dict[str, str]] = {}
    #: Those whose attribute may be None on one side and not on the other.
    _optional_keys: ClassVar[tuple[str, ...]] = ()
    #: Attributes that are set after construction and are not state.
    _passing_attributes: ClassVar[tuple[str, ...]] = ()

    def get_state(self) -> dict[str, Any]:
        """All that `state_dict` leaves out and training depends on, as plain data.

        That includes each attribute of your own that is an optimiser, a scheduler, a generator, a
        number, an array or a tensor, or that has a `get_state`.
        """
        state = {key: _stored(attrgetter(path)(self), key) for key, path in self._paths().items()}
        added = {name: _stored(value, name) for name, value in self._added().items()}
        return {"format": STATE_FORMAT, "settings": self._fixed_settings(), "added": added, **state}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take back what `get_state` gave. Settings are compared with ours, and never restored."""
        paths = self._paths()
        state = migrated_state(state, paths.keys(), self._added().keys())
        self._require_fit(state, paths)
        for key, path in paths.items():
            if state[key] is not None and _is_storable(attrgetter(path)(self)):
                _restore(self, path, state[key])
        for name, saved in state["added"].items():
            _restore(self, name, saved)

    def _fixed_settings(self) -> dict[str, Any]:
        return dict(construction_of(self).settings)

    def _paths(self) -> dict[str, str]:
        tables = (vars(kind).get("_stored_keys", {}) for kind in reversed(type(self).__mro__))
        return {key: path for table in tables for key, path in table.items()}

    def _added(self) -> dict[str, Any]:
        """What no class of the library has declared or set, and so can only be found by looking."""
        passing = (vars(kind).get("_passing_attributes", ()) for kind in type(self).__mro__)
        ours = construction_of(self).attributes.union(*passing)
        found = {name: value for name, value in vars(self).items() if name not in ours}
        found |= dict(self.named_children()) if isinstance(self, nn.Module) else {}
        declared = set(self._paths().values())
        return {k: value for k, value in found.items() if k not in declared and _is_storable(value)}

    def _require_fit(self, state: dict[str, Any], paths: dict[str, str]) -> None:
        kind, wanted = type(self).__name__, {*_FRAME, *paths}
        if missing := sorted(wanted - state.keys()):
            raise UsageError(f"this state lacks {missing}, which a {kind} needs")
        if unknown := sorted(state.keys() - wanted):
            raise UsageError(f"this state has {unknown}, which a {kind} does not know")
        for name, value in self._fixed_settings().items():
            if (saved := state["settings"].get(name, value)) != value:
                raise UsageError(f"this state is of a {kind} with {name}={saved!r}, not {value!r}")
        for key, path in paths.items():
            is_ours = _is_storable(attrgetter(path)(self))
            if is_ours != (state[key] is not None) and key not in self._optional_keys:
                holder, other = (f"this {kind}", "the state") if is_ours else ("the state", kind)
                raise UsageError(f"{holder} has {key!r}, which {other} lacks")


def _is_storable(value: Any) -> bool:
    if isinstance(value, (torch.Generator, np.random.Generator, *_NUMERIC)):
        return True
    has_own = hasattr(value, "get_state") and not isinstance(value, np.random.RandomState)
    return has_own or (hasattr(value, "state_dict") and not isinstance(value, nn.Module))


def _stored(value: Any, where: str) -> Any:
    if not _is_storable(value):
        return None
    if isinstance(value, np.random.Generator):
        return to_plain(value.bit_generator.state)
    if isinstance(value, _NUMERIC):
        return to_plain(value, where)
    return value.get_state() if hasattr(value, "get_state") else to_plain(value.state_dict(), where)


def _restore(owner: Any, path: str, saved: Any) -> None:
    holder, _, name = path.rpartition(".")
    owner = attrgetter(holder)(owner) if holder else owner
    value: Any = getattr(owner, name, None)
    if isinstance(value, torch.Generator):
        value.set_state(saved.cpu())
    elif isinstance(value, np.random.Generator):
        value.bit_generator.state = from_plain(saved)
    elif hasattr(value, "set_state"):
        value.set_state(saved)
    elif hasattr(value, "load_state_dict"):
        value.load_state_dict(copy.deepcopy(from_plain(saved)))
    elif isinstance(value, torch.Tensor) and value.shape == saved.shape:
        value.detach().copy_(saved)  # in place, as an optimiser may hold it
    else:
        setattr(owner, name, copy.deepcopy(from_plain(saved)))
