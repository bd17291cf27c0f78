"""From an env's raw observations to those that a run's policy was shown."""

from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.env.actions import mask_size
from mylib.env.atari.preprocessing import FRAME_SKIP, Preprocessing, is_screen
from mylib.env.atari.resizing import frame_of
from mylib.env.normalize import statistics_for
from mylib.env.pixels import Warp
from mylib.env.wrappers import with_mask


class Senses:
    """Does what a run's env wrappers did. Observations that are already in `space` pass through.

    Attributes:
        moments: the run's normaliser, which is for the caller to apply.
        is_at_first_screen: whether the latest observation was a raw Atari game's first.
    """

    def __init__(self, steps: dict[str, Any], space: Any, actions: Any) -> None:
        self._mask_key = steps["mask"]["key"] if "mask" in steps else None
        self._seen, self._actions = space["obs"] if self._mask_key else space, actions
        self._warp = Warp(**steps["warp"]) if "warp" in steps else None
        self._atari = _atari_options(self._seen) if steps.get("atari") else None
        self.moments = None
        if norm := steps.get("norm_obs"):
            self.moments = statistics_for(space, norm["clip"], norm["epsilon"])
            self.moments.set_state(norm)
        self.reset()

    def reset(self) -> None:
        self._screens: list[np.ndarray] = []
        self._frames: list[np.ndarray] = []
        self.is_at_first_screen = False
        if self._warp:
            self._warp.reset()

    def __call__(self, obs: Any, info: dict[str, Any] | None) -> Any:
        """None for a screen that Atari's preprocessing skips."""
        self.is_at_first_screen = False
        if isinstance(obs, dict) and obs.keys() >= {"agent_id", "obs"}:  # unlike the game's space
            return obs
        if self._mask_key and isinstance(obs, dict) and obs.keys() >= {"obs", "mask"}:
            _require_fit(obs["obs"], self._seen)
            return obs
        if self._atari and is_screen(np.shape(obs)):
            self.is_at_first_screen = not self._frames
            if (obs := self._stacked(self._atari, obs)) is None:
                return None
        elif self._warp and _picture_shape(obs) != _picture_shape(self._seen):
            obs = self._warp(obs) if _picture_shape(obs)[2:] == (3,) else obs
        _require_fit(obs, self._seen)
        if self._mask_key:
            return with_mask(obs, info or {}, self._mask_key, mask_size(self._actions))
        return obs

    def _stacked(self, options: Preprocessing, screen: np.ndarray) -> np.ndarray | None:
        self._screens.append(np.array(screen, np.uint8))
        if self._frames and len(self._screens) < FRAME_SKIP:
            return None
        frame, self._screens = frame_of(self._screens[-2:], options), []
        self._frames = [*self._frames[1:], frame] if self._frames else [frame] * options.depth
        return options.observe(np.array([self._frames]))[0]


def _atari_options(space: Any) -> Preprocessing | None:
    """None if observations are themselves screens, which cannot be told from raw ones."""
    if not isinstance(space, spaces.Box):
        return None
    shape, scale = space.shape, bool(space.dtype != np.uint8)
    if is_screen(shape[1:]):
        return Preprocessing(
            frame_stack=shape[0], scale=scale, warp_frame=False, screen_height=shape[1]
        )
    if len(shape) in (2, 3) and shape[-1] == shape[-2]:
        depth = shape[0] if len(shape) == 3 else 0
        return Preprocessing(frame_stack=depth, scale=scale, frame_size=shape[-1])
    return None


def _require_fit(obs: Any, space: Any) -> None:
    if isinstance(space, spaces.Dict):
        if not isinstance(obs, dict) or space.spaces.keys() - obs.keys():
            raise UsageError(f"this agent takes one observation, a dict of {list(space)}")
        for key, part in space.items():
            _require_fit(obs[key], part)
    shape = getattr(space, "shape", None)
    if shape is not None and (isinstance(obs, dict) or np.shape(obs) != shape):
        given = "a dict" if isinstance(obs, dict) else f"the shape {np.shape(obs)}"
        raise UsageError(f"this agent takes one observation from {space}, not {given}")


def _picture_shape(holder: Any) -> tuple[int, ...]:
    picture: Any = holder.get("image") if isinstance(holder, dict | spaces.Dict) else holder
    return np.shape(picture)
