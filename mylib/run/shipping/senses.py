"""From an env's raw observations to those that a run's policy was shown."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.core.statistics import RunningMeanStd
from mylib.env.atari_single import frame_of
from mylib.env.pixels import Warp
from mylib.env.preprocessing import FRAME_SKIP, SCREEN, Preprocessing
from mylib.env.wrappers import with_mask


class Senses:
    """Observations that are already in `space` pass through all but the normaliser."""

    def __init__(self, steps: dict[str, Any], space: Any, actions: Any) -> None:
        self._mask = steps.get("mask") and (steps["mask"]["key"], int(actions.n))
        self._seen = space["obs"] if self._mask else space
        self._warp = Warp(**steps["warp"]) if "warp" in steps else None
        self._atari, shape = None, list(getattr(self._seen, "shape", None) or ())
        if steps.get("atari") and len(shape) == 3 and shape[1] == shape[2]:
            scale = self._seen.dtype != np.uint8
            self._atari = Preprocessing(frame_stack=shape[0], scale=scale, frame_size=shape[1])
        self.moments = None
        if norm := steps.get("norm_obs"):
            self.moments = RunningMeanStd(clip_max=norm["clip"], epsilon=norm["epsilon"])
            self.moments.set_state(norm)
        self.reset()

    def reset(self) -> None:
        self._screens: list[np.ndarray] = []
        self._frames: list[np.ndarray] = []
        if self._warp:
            self._warp.reset()

    def __call__(self, obs: Any, info: dict[str, Any] | None) -> Any:
        """None for a screen that Atari's preprocessing skips."""
        if self._mask and isinstance(obs, dict) and obs.keys() >= {"obs", "mask"}:
            return obs
        if self._atari and np.shape(obs) == SCREEN:
            if (obs := self._stacked(self._atari, obs)) is None:
                return None
        elif self._warp and _picture_shape(obs) != _picture_shape(self._seen):
            obs = self._warp(obs) if _picture_shape(obs)[2:] == (3,) else obs
        shape = getattr(self._seen, "shape", None)
        if shape is not None and (isinstance(obs, dict) or np.shape(obs) != shape):
            given = "a dict" if isinstance(obs, dict) else f"the shape {np.shape(obs)}"
            raise UsageError(f"this agent takes one observation from {self._seen}, not {given}")
        if self.moments:
            obs = self.moments.norm(obs)
        return with_mask(obs, info or {}, *self._mask) if self._mask else obs

    def _stacked(self, options: Preprocessing, screen: np.ndarray) -> np.ndarray | None:
        self._screens.append(np.array(screen, np.uint8))
        if self._frames and len(self._screens) < FRAME_SKIP:
            return None
        frame, self._screens = frame_of(self._screens[-2:], options), []
        self._frames = [*self._frames[1:], frame] if self._frames else [frame] * options.depth
        return options.observe(np.array([self._frames]))[0]


def _picture_shape(holder: Any) -> tuple[int, ...]:
    picture: Any = holder.get("image") if isinstance(holder, dict | spaces.Dict) else holder
    return np.shape(picture)
