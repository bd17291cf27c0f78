"""Knowing when two vector envs or collectors, or two slots of one, play the very same env."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from mylib.core.errors import UsageError


class Moves:
    """How often one env has been stepped or reset, by all who play it."""

    def __init__(self, env: Any) -> None:
        self.env = env  # which keeps its id from being used again
        self.count = 0


_known: WeakValueDictionary[int, Moves] = WeakValueDictionary()


def moves_of(env: Any) -> Moves:
    """The one count for the env inside these wrappers."""
    core = getattr(env, "unwrapped", env)
    return _known.setdefault(id(core), Moves(core))


def require_distinct(slots: Sequence[Moves]) -> None:
    first_slots: dict[Moves, int] = {}
    for slot, moves in enumerate(slots):
        if (first := first_slots.setdefault(moves, slot)) != slot:
            raise UsageError(
                f"Envs {first} and {slot} are the same {type(moves.env).__name__} object, so each "
                "would see the other's steps. Let every function make a new env, as in "
                "`lambda: gym.make(task)`."
            )
