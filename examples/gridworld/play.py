"""Walk a grid world by keyboard, or at random: python examples/gridworld/play.py"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from minigrid.wrappers import MoveActionWrapper
from PIL import Image

from mylib.core import UsageError
from mylib.env import grid_as_text
from mylib.run import Needs, NonNegative, Positive, WorldSettings, make_run_directory, run_script
from mylib.tabular import NumberedMiniGrid

KEYS = {"d": "right", "s": "down", "a": "left", "w": "up"}  # in the order of the actions
MINIGRID_KEYS = {**KEYS, "p": "pick up", "o": "drop", "t": "toggle", "e": "done"}


@dataclass(frozen=True)
class Settings(WorldSettings):
    """Plays one episode, and saves the picture after each step. Type keys, and then Enter."""

    random: bool = False  # take uniformly drawn actions
    seed: NonNegative[int] = 0  # the seed of the start, the slips and the random actions
    frames: str | None = None  # the folder for obs_1.png, obs_2.png, ...; by default a new one
    # a new folder for the frames is made under this
    logdir: Annotated[str, Needs("a run without --frames", lambda cfg: cfg.frames is None)] = "log"
    max_frames: Positive[int] = 500  # stop after this many steps


def typed_actions(env: Any, keys: dict[str, str]) -> Iterator[int]:
    """Until the input ends, or has a q."""
    print(", ".join(f"{key}: {meaning}" for key, meaning in keys.items()) + ", q: quit")
    typed = (key for line in sys.stdin for key in line.lower() if not key.isspace())
    while True:
        print(grid_as_text(env), flush=True)
        if (key := next(typed, "q")) == "q":
            return
        if key in keys:
            yield list(keys).index(key)
        else:
            print(f"{key!r} is not a key here")


def make_folder(cfg: Settings) -> Path:
    if cfg.frames is None:
        return make_run_directory(cfg.logdir, cfg.map, "play", cfg.seed)
    (folder := Path(cfg.frames)).mkdir(parents=True, exist_ok=True)
    if any(folder.glob("obs_*.png")):
        raise UsageError(f"{folder} already has frames. Choose another folder.")
    return folder


def main(cfg: Settings) -> None:
    env, keys = cfg.make_env(render_mode="rgb_array"), KEYS
    if isinstance(env, NumberedMiniGrid) and not cfg.random:
        env, keys = MoveActionWrapper(env), MINIGRID_KEYS
    folder, total, step = make_folder(cfg), 0.0, 0
    env.reset(seed=cfg.seed)
    env.action_space.seed(cfg.seed + 1)  # a stream apart from the env's

    actions = iter(env.action_space.sample, None) if cfg.random else typed_actions(env, keys)
    for step, action in enumerate(actions, 1):
        obs, reward, terminated, truncated, _ = env.step(action)
        total += float(reward)
        frame: Any = env.render()
        Image.fromarray(frame).save(folder / f"obs_{step}.png")
        print(f"step {step}: state {obs['state']}")
        if terminated or truncated or step == cfg.max_frames:
            break
    print(f"Return {total:g} in {step} steps; the frames are in {folder}")


if __name__ == "__main__":
    run_script(Settings, main)
