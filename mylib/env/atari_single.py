"""DeepMind's preprocessing around one emulator."""

from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np

from mylib.env.backend import Info
from mylib.env.preprocessing import FRAME_SKIP, NOOP_MAX, Preprocessing, game_info

_NOOP, _FIRE = 0, 1
_LUMA = np.array([9798, 19235, 3735], np.int32)  # ITU-R BT.601 in 15-bit fixed point


class DeepMindAtari(gym.Wrapper[Any, Any, Any, Any]):
    """Wraps an `AtariEnv` that skips no frames. `wrap_deepmind` makes one."""

    def __init__(self, env: gym.Env[Any, Any], options: Preprocessing) -> None:
        super().__init__(env)
        self.observation_space = options.observation_space()
        self.metadata = {**env.metadata, "render_fps": 60 // FRAME_SKIP}
        self._options = options
        self._has_fire = "FIRE" in env.get_wrapper_attr("get_action_meanings")()
        self._stack = np.zeros((1, options.depth, *options.frame_shape), np.uint8)
        self._screens: list[np.ndarray] = []
        self._info: Info = {}
        self._between_lives = False
        self._score, self._steps = 0.0, 0

    def seed(self, seed: int | None = None) -> list[int | None]:
        self.reset(seed=seed)
        return [seed]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, Info]:
        """Go on to the next life if one was just lost and no seed is given, else restart."""
        playing = self._between_lives and seed is None and self._play(_NOOP) and self._fire()
        while not playing:
            playing = self._restart(seed, options) and self._fire()
            seed = None
        self._between_lives = False
        self._stack[0] = frame_of(self._screens, self._options)
        return self._options.observe(self._stack)[0], self._info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        lives = self._info["lives"]
        reward, terminated, truncated = self._repeat(action, FRAME_SKIP)
        self._steps += 1
        over = terminated or truncated
        lost_life = self._options.episode_life and 0 < self._info["lives"] < lives
        self._between_lives = lost_life and not over
        self._stack[0, :-1] = self._stack[0, 1:]
        self._stack[0, -1] = frame_of(self._screens, self._options)
        return (
            self._options.observe(self._stack)[0],
            float(np.sign(reward)) if self._options.clip_rewards else reward,
            terminated or lost_life,
            truncated,
            {**self._info, **game_info(over, self._score, self._steps)},
        )

    def _restart(self, seed: int | None, options: dict[str, Any] | None) -> bool:
        self.env.reset(seed=seed, options=options)
        self._score, self._steps = 0.0, 0
        playing = self._play(_NOOP, int(self.np_random.integers(1, NOOP_MAX + 1)))
        del self._screens[:-1]
        return playing

    def _fire(self) -> bool:
        return not self._has_fire or self._play(_FIRE)

    def _play(self, action: int, frames: int = FRAME_SKIP) -> bool:
        """Repeat an action, and say whether the game is still on."""
        _, terminated, truncated = self._repeat(action, frames)
        return not (terminated or truncated)

    def _repeat(self, action: Any, frames: int) -> tuple[float, bool, bool]:
        total, self._screens = 0.0, []
        for _ in range(frames):
            screen, reward, terminated, truncated, self._info = self.env.step(action)
            self._screens = [*self._screens[-1:], screen]
            total += float(reward)
            if terminated or truncated:
                break
        self._score += total
        return total, terminated, truncated


def frame_of(screens: list[np.ndarray], options: Preprocessing) -> np.ndarray:
    """The frame that stands for a step's last two screens, as sprites flicker."""
    screen = np.maximum(screens[0], screens[-1])
    return _warp(screen, options.frame_size) if options.warp_frame else screen


def _warp(screen: np.ndarray, size: int = 84) -> np.ndarray:
    """Grey, then each of `size` × `size` pixels as the mean of the area that it covers."""
    image = ((screen @ _LUMA + 2**14) >> 15).astype(np.float32)
    for _axis in range(2):
        rows, shares = _coverage(len(image), size)
        image = np.einsum("ok,okx->xo", shares, image[rows])
    return np.rint(image).astype(np.uint8)


@cache
def _coverage(source: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The source rows under each of `size` output rows, and the share that each contributes."""
    edges = np.linspace(0, source, size + 1)[:, None]
    rows = edges[:-1].astype(int) + np.arange(source // size + 2)
    overlap = (np.minimum(rows + 1, edges[1:]) - np.maximum(rows, edges[:-1])).clip(0)
    return rows.clip(max=source - 1), (overlap * size / source).astype(np.float32)
