"""DeepMind's preprocessing around one emulator."""

from typing import Any

import gymnasium as gym
import numpy as np

from mylib.env.atari.preprocessing import FRAME_SKIP, NOOP_MAX, Preprocessing
from mylib.env.atari.resizing import frame_of
from mylib.env.backend import Info
from mylib.env.scores import game_info


class DeepMindAtari(gym.Wrapper[Any, Any, Any, Any]):
    """Wraps an `AtariEnv` that skips no frames. `wrap_deepmind` makes one."""

    def __init__(self, env: gym.Env[Any, Any], options: Preprocessing) -> None:
        super().__init__(env)
        self.observation_space = options.observation_space()
        self.metadata = {**env.metadata, "render_fps": 60 // FRAME_SKIP}
        self.preprocessing = options
        self._ale = env.get_wrapper_attr("ale")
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
        """Continue with the next life if one was just lost and no seed is given, else restart."""
        continues = self._between_lives and seed is None and self._next_life()
        if not continues:
            self._restart(seed, options)
        self._between_lives = False
        self._info = {
            "lives": self._ale.lives(),
            "episode_frame_number": self._ale.getEpisodeFrameNumber(),
            "frame_number": self._ale.getFrameNumber(),
        }
        self._stack[0] = frame_of([self._ale.getScreenRGB()], self.preprocessing)
        info = {**self._info, "game_steps": self._steps}
        return self.preprocessing.observe(self._stack)[0], info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        lives = self._info["lives"]
        reward, terminated, truncated = self._repeat(action, FRAME_SKIP)
        self._steps += 1
        over = terminated or truncated
        lost_life = self.preprocessing.episode_life and 0 < self._info["lives"] < lives
        self._between_lives = lost_life and not over
        self._stack[0, :-1] = self._stack[0, 1:]
        self._stack[0, -1] = frame_of(self._screens, self.preprocessing)
        return (
            self.preprocessing.observe(self._stack)[0],
            float(np.sign(reward)) if self.preprocessing.clip_rewards else reward,
            terminated or lost_life,
            truncated,
            {**self._info, **game_info(over, self._score, self._steps)},
        )

    def _restart(self, seed: int | None, options: dict[str, Any] | None) -> None:
        """Start a game as the vector env does."""
        self.env.reset(seed=seed, options=options)
        self._score, self._steps = 0.0, 0
        fire = self._fire()
        for name in fire + ["NOOP"] * (int(self.np_random.integers(NOOP_MAX)) - len(fire)):
            self._press(name)
            if self._ale.game_over():
                self._ale.reset_game()

    def _next_life(self) -> bool:
        """Wait for a step and fire for one, and say whether the game is still on."""
        for name in ["NOOP"] * FRAME_SKIP + self._fire() * FRAME_SKIP:
            self._score += self._press(name)
        return not self._ale.game_over()

    def _fire(self) -> list[str]:
        return ["FIRE"] if "FIRE" in self.env.get_wrapper_attr("get_action_meanings")() else []

    def _press(self, name: str) -> float:
        """Play a frame on the emulator itself, as not every game has NOOP among its actions."""
        from ale_py import Action

        return self._ale.act(Action.__members__[name])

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
