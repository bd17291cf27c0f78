"""Names of Tianshou's that cannot be honoured here, and must not be overridden in vain."""

from typing import Any, NoReturn

from mylib.core.errors import UsageError


class _Unavailable(UsageError, AttributeError):
    """`hasattr` and tools that list attributes expect the second."""


class Replaced:
    """An attribute that raises when it is read or set, and names what to use in its place."""

    def __init__(self, replacement: str) -> None:
        self._replacement = replacement

    def __set_name__(self, owner: type, name: str) -> None:
        self.message = f"mylib has no {owner.__name__}.{name}: use {self._replacement}"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        raise _Unavailable(self.message)

    def __set__(self, instance: Any, value: Any) -> NoReturn:
        raise _Unavailable(self.message)


def refuse_overrides(cls: type) -> None:
    """For `__init_subclass__`: such a method would never be called."""
    for base in cls.__mro__[1:]:
        for name in vars(cls).keys() & vars(base).keys():
            if isinstance(member := vars(base)[name], Replaced):
                raise UsageError(member.message)
