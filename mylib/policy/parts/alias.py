"""The names under which subclasses written for Tianshou look for what a part now holds."""

from operator import attrgetter
from typing import Any


class Alias:
    """An attribute that stands for the one at a dotted path."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else attrgetter(self._path)(owner)

    def __set__(self, owner: Any, value: Any) -> None:
        holder, _, name = self._path.rpartition(".")
        setattr(attrgetter(holder)(owner) if holder else owner, name, value)
