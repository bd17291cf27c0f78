"""Noticing that an Atari game is waiting for FIRE."""

import zlib
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np

_PATIENCE = 120  # steps, which are eight seconds of play
_MOST_REMEMBERED = 100_000


@cache
def describe_fire(task: str) -> dict[str, Any]:
    """The game's FIRE action, if it has one, and whether the game stands still until it comes."""
    with gym.make(task, frameskip=1) as game:
        if "FIRE" not in (meanings := game.get_wrapper_attr("get_action_meanings")()):
            return {"fire": None}
        game.reset(seed=0)
        screens = [game.step(0)[0] for _ in range(2 * _PATIENCE)]
    is_still = all(np.array_equal(screen, screens[-1]) for screen in screens[_PATIENCE:])
    return {"fire": meanings.index("FIRE"), "starts_with_fire": is_still}


class Stalls:
    """A game has stalled when it shows nothing new, as Breakout does until the ball is served."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._seen: set[int] = set()
        self._repeats = 0

    def has_stalled(self, frames: np.ndarray) -> bool:
        """Call it with each step's observation."""
        digest = zlib.crc32(np.asarray(frames).tobytes())
        self._repeats = self._repeats + 1 if digest in self._seen else 0
        self._seen.add(digest)
        stalled = self._repeats >= _PATIENCE
        if stalled or len(self._seen) > _MOST_REMEMBERED:
            self.reset()
        return stalled
