"""Filming a policy."""

import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path, require_writable
from mylib.data import Collector
from mylib.env import DummyVectorEnv, VectorEnvNormObs, VectorEnvWrapper

EnvFn = Callable[..., gym.Env[Any, Any]]  # takes render_mode=

_SHORTEST_FRAME_MS = 20  # browsers slow anything shorter down to 100


def check_film_path(path: str) -> None:
    file = Path(path)
    if file.suffix.lower() != ".gif" or file.is_dir():
        raise UsageError(f"A film is a GIF, so give a file name that ends in .gif: {path}")
    require_writable(path)


def film(like: Collector, env_fn: EnvFn, seed: int, path: str, max_steps: int) -> None:
    """Write one episode, played as the collector `like` would play it, to a GIF."""
    camera = _Camera(env_fn(render_mode="rgb_array"))
    with closing(DummyVectorEnv([lambda: camera])) as envs, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "An episode was cut off")
        envs.seed(seed)
        twin(like, envs, max_steps).collect(n_episode=1)
    write_gif(camera.frames, path, camera.metadata.get("render_fps", 30))


def write_gif(images: list[Any], path: str, per_second: float) -> None:
    first, *others = images
    duration = max(_SHORTEST_FRAME_MS, round(1000 / per_second, -1))
    with atomic_path(path) as partial:
        first.save(partial, save_all=True, append_images=others, duration=duration, loop=0)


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

    def step(self, action: Any) -> Any:
        from PIL import Image

        result = self.env.step(action)
        picture: Any = self.env.render()
        self.frames.append(Image.fromarray(picture).quantize(method=Image.Quantize.FASTOCTREE))
        return result
