"""Preprocessing for games that are not Atari's."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.env.backend import Info
from mylib.env.scores import KeepScore

_MOST_SIZE, _MOST_STACK = 512, 64


class WarpFrames(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Turns pictures [H, W, 3] of bytes into stacks [stack * channels, size, size], newest last.

    An episode's first stack is its first frame repeated. In a dict, it changes `image`.

    Args:
        size: pixels to a side of the result.
        grey: keep one channel in place of three.
        stack: the frames in an observation.
    """

    def __init__(
        self, env: gym.Env[Any, Any], size: int = 84, grey: bool = True, stack: int = 1
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, size=size, grey=grey, stack=stack)
        super().__init__(env)
        whole = env.observation_space
        if not is_picture(whole.get("image") if isinstance(whole, spaces.Dict) else whole):
            raise UsageError(f"Only RGB pictures of bytes can be warped, not {whole}.")
        self._warp = Warp(size, grey, stack)
        frames = spaces.Box(0, 255, (stack * (1 if grey else 3), size, size), np.uint8)
        in_dict = isinstance(whole, spaces.Dict)
        self.observation_space = spaces.Dict({**whole, "image": frames}) if in_dict else frames  # type: ignore[dict-item]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._warp.reset()
        return self._warp(obs), info

    def step(self, action: Any) -> Any:
        obs, *others = self.env.step(action)
        return self._warp(obs), *others


class Warp:
    """What `WarpFrames` does to each observation."""

    def __init__(self, size: int, grey: bool, stack: int) -> None:
        if not (1 <= size <= _MOST_SIZE and 1 <= stack <= _MOST_STACK):
            raise UsageError(
                f"A frame's size is from 1 to {_MOST_SIZE} and a stack from 1 to {_MOST_STACK}, "
                f"got {size} and {stack}."
            )
        self._size, self._grey, self._depth = size, grey, stack
        self.reset()

    def reset(self) -> None:
        self._frames: list[np.ndarray] = []

    def __call__(self, obs: Any) -> Any:
        from PIL import Image

        picture = Image.fromarray(obs["image"] if isinstance(obs, dict) else obs)
        picture = picture.convert("L") if self._grey else picture
        frame = np.atleast_3d(np.asarray(picture.resize((self._size,) * 2, Image.Resampling.BOX)))
        frame = frame.transpose(2, 0, 1)
        self._frames = [*self._frames[1:], frame] if self._frames else [frame] * self._depth
        stack = np.concatenate(self._frames)
        return {**obs, "image": stack} if isinstance(obs, dict) else stack


class ClipRewards(KeepScore, gym.utils.RecordConstructorArgs):
    """Gives each reward's sign, and in `info` the raw score, which is what a trainer reports."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)

    def step(self, action: Any) -> Any:
        obs, rew, terminated, truncated, info = super().step(action)
        return obs, float(np.sign(float(rew))), terminated, truncated, info


def is_picture(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.shape[2:] == (3,)
