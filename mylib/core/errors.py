"""Errors whose message is the whole story, so that a script can show it without a traceback."""

import difflib
from collections.abc import Collection, Iterable


class MylibError(Exception):
    """Base class of the errors below."""


class UsageError(MylibError, ValueError):
    """A setting, name or file that cannot be used. The message gives the remedy."""


class UnknownFlagError(UsageError):
    """A flag that is not among the `known` ones. Both are written with their dashes."""

    def __init__(self, flag: str, known: Collection[str]) -> None:
        super().__init__(flag, known)
        self.flag, self.known = flag, known

    def __str__(self) -> str:
        names = [one.lstrip("-") for one in self.known]  # or the dashes would make all alike
        hint = did_you_mean(self.flag.lstrip("-"), names, "--help lists them.")
        return f"There is no flag {self.flag}. {hint.replace('mean ', 'mean --')}"


class WriteError(UsageError):
    """A file that could not be written, as on a full disk. An earlier version is left whole."""


class NonFiniteError(MylibError, ValueError):
    """A NaN or an infinity, caught before it reached the weights."""


class MemoryLimitError(MylibError, MemoryError):
    """An allocation that would not fit, refused before it was made."""


class WorkerError(MylibError, RuntimeError):
    """An env's worker process raised, died or fell silent."""


def require_keys(state: Collection[str], keys: Collection[str], what: str) -> None:
    """Refuse a `state` that has other keys than these, and name them."""
    if missing := [key for key in keys if key not in state]:
        raise UsageError(f"{what} lacks {missing}")
    if unknown := [key for key in state if key not in keys]:
        raise UsageError(f"{what} has the unknown {unknown}")


def did_you_mean(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the nearest of the `known` names, if one is near."""
    spellings = {one.lower(): one for one in known}
    near = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f"Did you mean {spellings[near[0]]}?" if near else otherwise
