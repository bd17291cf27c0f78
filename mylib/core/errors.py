"""Errors whose message is the whole story, so that a script can show it without a traceback."""


class MylibError(Exception):
    """Base class of the errors below."""


class UsageError(MylibError, ValueError):
    """A setting, name or file that cannot be used. The message gives the remedy."""


class WriteError(UsageError):
    """A file that could not be written, as on a full disk. An earlier version is left whole."""


class NonFiniteError(MylibError, ValueError):
    """A NaN or an infinity, caught before it reached the weights."""


class MemoryLimitError(MylibError, MemoryError):
    """An allocation that would not fit, refused before it was made."""


class WorkerError(MylibError, RuntimeError):
    """An env's worker process raised, died or fell silent."""
