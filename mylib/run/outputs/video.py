"""Recording a video of a policy."""

import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path, require_writable
from mylib.data import Collector
from mylib.env import DummyVectorEnv, VectorEnvNormObs, VectorEnvWrapper

EnvFn = Callable[..., gym.Env[Any, Any]]  # takes render_mode=

_SHORTEST_FRAME_MS = 20  # browsers slow anything shorter down to 100


def check_film_path(path: str) -> None:
    file = Path(path)
    if file.suffix.lower() != ".gif" or file.is_dir():
        raise UsageError(
            f"A video is saved as a GIF, so give a file name that ends in .gif: {path}"
        )
    require_writable(path)


def film(like: Collector, env_fn: EnvFn, seed: int, path: str, max_steps: int) -> None:
    """Write one game, played as the collector `like` would play it, to a GIF."""
    camera = _Camera(env_fn(render_mode="rgb_array"))
    with closing(DummyVectorEnv([lambda: camera])) as envs, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "An episode was cut off")
        envs.seed(seed)
        twin(like, envs, max_steps).play_games(1)
    write_gif(camera.frames, path, camera.metadata.get("render_fps") or 30)


def write_gif(images: list[Any], path: str, per_second: float) -> None:
    first, *others = images
    duration = max(_SHORTEST_FRAME_MS, round(1000 / per_second, -1))
    with atomic_path(path) as partial:
        first.save(partial, save_all=True, append_images=others, duration=duration, loop=0)


def as_image(frame: np.ndarray, low: float, high: float) -> Any:
    """A grey [H, W] or colour [H, W, 3] frame of any numbers, as an image for a GIF.

    `low` and `high` are the video's extremes. They tell whether white is 1, 255 or `high` itself.
    """
    from PIL import Image

    if frame.dtype != np.uint8:
        if low >= 0 and high <= 255:
            low, high = 0, 1 if high < 2 else 255  # rounding may have put a little above 1
        levels = (np.nan_to_num(frame.astype(float)) - low) * 255 / ((high - low) or 1)
        frame = np.rint(levels.clip(0, 255)).astype(np.uint8)
    image = Image.fromarray(frame)
    return image.quantize(method=Image.Quantize.FASTOCTREE) if frame.ndim == 3 else image


def extremes(frame: np.ndarray, low: float = 0.0, high: float = 0.0) -> tuple[float, float]:
    """`low` and `high`, widened to take in this frame's finite values."""
    finite = frame[np.isfinite(frame)] if frame.dtype.kind == "f" else frame
    return min(low, float(finite.min(initial=0))), max(high, float(finite.max(initial=0)))


def twin(like: Collector, envs: Any, max_steps: int | None) -> Collector:
    """A collector that plays `envs` with the policy, options and normaliser of another."""
    return Collector(
        like.policy,
        _normalized_as(like.env, envs),
        None,
        like.preprocess_fn,
        like.exploration_noise,
        max_episode_steps=max_steps,
    )


def _normalized_as(model: Any, envs: Any) -> Any:
    if not isinstance(model, VectorEnvWrapper):
        return envs
    envs = _normalized_as(model.venv, envs)
    if isinstance(model, VectorEnvNormObs):
        envs = VectorEnvNormObs(envs, update_obs_rms=False)
        envs.set_obs_rms(model.get_obs_rms())
    return envs


class _Camera(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.frames: list[Any] = []
        self._low = self._high = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        frame = _drawn(self.env.render())
        self._low, self._high = extremes(frame, self._low, self._high)
        self.frames.append(as_image(frame, self._low, self._high))
        return result


def _drawn(rendered: Any) -> np.ndarray:
    """What an env renders, as [H, W] or [H, W, 3]."""
    frame = np.asarray(rendered)
    if frame.ndim == 3 and frame.shape[-1] > 4:
        frame = np.moveaxis(frame, 0, -1)
    channels = frame.shape[2:]
    if frame.dtype.kind not in "biuf" or frame.ndim < 2 or channels not in ((), (1,), (3,), (4,)):
        raise UsageError(
            "A video needs an env whose render() gives a grey, RGB or RGBA picture, but this one "
            f"gave a {type(rendered).__name__} of shape {np.shape(rendered)}."
        )
    return frame.reshape(frame.shape[:2]) if channels in ((), (1,)) else frame[..., :3]
