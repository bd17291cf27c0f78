"""What the single and the vector Atari env agree on."""

from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box

from mylib.core.errors import UsageError

SCREEN = (210, 160, 3)  # of most games; some are higher
FRAME_SKIP = 4
NOOP_MAX = 30


@dataclass(frozen=True)
class Preprocessing:
    """The options of `wrap_deepmind`, and the height of the game's screen."""

    episode_life: bool = True
    clip_rewards: bool = True
    frame_stack: int = 4
    scale: bool = False
    warp_frame: bool = True
    frame_size: int = 84
    screen_height: int = SCREEN[0]

    def __post_init__(self) -> None:
        if self.frame_stack < 0:
            raise UsageError(f"frame_stack cannot be negative, got {self.frame_stack}")
        if not 1 <= self.frame_size <= SCREEN[1]:
            raise UsageError(f"frame_size must be from 1 to {SCREEN[1]}, got {self.frame_size}")

    @property
    def depth(self) -> int:
        """The number of frames to remember."""
        return max(1, self.frame_stack)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return (self.frame_size,) * 2 if self.warp_frame else (self.screen_height, *SCREEN[1:])

    def observation_space(self) -> Box:
        shape = (self.frame_stack, *self.frame_shape) if self.frame_stack else self.frame_shape
        return Box(0, 1, shape, np.float32) if self.scale else Box(0, 255, shape, np.uint8)

    def observe(self, stacks: np.ndarray) -> np.ndarray:
        """A new array of observations from remembered frames [envs, depth, ...]."""
        obs = stacks if self.frame_stack else stacks[:, 0]
        return obs / np.float32(255) if self.scale else obs.copy()


def is_screen(shape: tuple[int, ...]) -> bool:
    """Whether this is the shape of an emulator's RGB screen, whose height depends on the game."""
    return shape[1:] == SCREEN[1:] and shape[0] >= SCREEN[0]
