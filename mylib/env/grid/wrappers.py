"""Small changes to the minigrid package's wrappers. Importing this loads that package."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from minigrid import wrappers
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

from mylib.core.errors import UsageError
from mylib.env.backend import Info

_STATES = 4  # a door has three, and in the full view the agent has a direction
_BABYAI_WORDS = ("after", "behind", "front", "in", "left", "next", "on", "right", "your")
_MOST_WORDS = 50


class FixedLayout(wrappers.ReseedWrapper):
    """Keeps a generator of its own for the wrappers around it, as the env's is reset each episode.

    Otherwise sticky actions would stick at the very same steps every time.
    """

    def __init__(self, env: gym.Env[Any, Any], seed: int) -> None:
        super().__init__(env, [seed])
        self._generator = np.random.default_rng()

    @property  # type: ignore[misc]
    def np_random(self) -> np.random.Generator:
        return self._generator

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        return super().reset(options=options)


class Codes(gym.Wrapper[Any, Any, Any, Any]):
    """Declares `image` to be codes, so that no network takes them for pixels."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        parts = dict(env.observation_space)
        counts = np.full(parts["image"].shape, [len(OBJECT_TO_IDX), len(COLOR_TO_IDX), _STATES])
        self.observation_space = spaces.Dict(
            parts | {"image": spaces.MultiDiscrete(counts, "uint8")}
        )


class NumberedWords(wrappers.DictObservationSpaceWrapper):
    """With BabyAI's words too, and with the mission as an array."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        words = dict.fromkeys([*self.get_minigrid_words(), *_BABYAI_WORDS])
        super().__init__(env, _MOST_WORDS, {word: number for number, word in enumerate(words)})

    def observation(self, obs: Any) -> Any:
        try:
            numbered = super().observation(dict(obs))
        except (ValueError, AssertionError) as error:
            cause = str(error) or f"it has over {_MOST_WORDS} words"
            raise UsageError(
                f"The mission {obs['mission']!r} cannot be encoded: {cause}."
            ) from None
        return {**numbered, "mission": np.array(numbered["mission"])}
