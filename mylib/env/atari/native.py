"""Atari on ALE's native vector env.

ALE is asked only for single frames, raw rewards and whole games. Its own stacks start with zeros,
its clipping loses the score, and its `episodic_life` restarts the game at the first lost life.
"""

import copy
from dataclasses import asdict
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from mylib.core.errors import UsageError
from mylib.core.jit import has_numba
from mylib.core.resources import usable_cores
from mylib.core.rng import derive_seeds
from mylib.env.atari.emulators import Apart, Together
from mylib.env.atari.preprocessing import FRAME_SKIP, NOOP_MAX, SCREEN, Preprocessing
from mylib.env.atari.resizing import resized_quickly
from mylib.env.backend import Backend, Info, Seed, Start, Step, seed_per_env, split_info
from mylib.env.scores import game_info


class AtariVectorEnv(Backend):
    """The vector envs that `make_atari_env` returns. A `Collector` steps them.

    Spaces and `spec` are lists with one entry per env, as on the other vector envs. Without
    `lockstep`, some envs can step while others wait, as those whose games have ended do in a test.
    """

    is_async = False

    def __init__(
        self,
        spec: EnvSpec,
        count: int,
        options: Preprocessing,
        action_space: gym.Space[Any],
        threads: int | None = None,
        lockstep: bool = True,
    ) -> None:
        self.spec, self._options, self.lockstep = [spec] * count, options, lockstep
        self._resizes = options.warp_frame and has_numba()
        height, width = (
            (options.screen_height, SCREEN[1]) if self._resizes else options.frame_shape[:2]
        )
        self._ale_arguments = {
            "game": spec.kwargs["game"],
            "count": count,
            "threads": min(threads or (usable_cores() if lockstep else count), count),
            "repeat_action_probability": spec.kwargs["repeat_action_probability"],
            "max_num_frames_per_episode": spec.kwargs["max_num_frames_per_episode"],
            "full_action_space": spec.kwargs["full_action_space"],
            "img_height": height,
            "img_width": width,
            "grayscale": options.warp_frame,
            "frameskip": FRAME_SKIP,
            "noop_max": NOOP_MAX,
            "stack_num": 1,
            "reward_clipping": False,
        }
        # Made on first use, as it takes a tenth of a second for each env.
        self._ale: Together | Apart | None = None
        self._closed = False
        self._ids = np.arange(count)
        self._next_seeds = np.full(count, -1)  # -1 lets an env's stream go on
        self._stacks = np.zeros((count, options.depth, *options.frame_shape), np.uint8)
        self._lives = np.zeros(count, int)
        self._scores = np.zeros(count)
        self._steps = np.zeros(count, int)
        self.moves = 0
        self.single_observation_space = options.observation_space()
        self.observation_space = [self.single_observation_space] * count
        self.action_space = self.action_spaces = [copy.deepcopy(action_space) for _ in self._ids]

    def __len__(self) -> int:
        return len(self._ids)

    def reset(self, id: Any = None, **kwargs: Any) -> tuple[np.ndarray, list[Info]]:
        """Start new games, and return their observations and infos."""
        start = self.begin(self._ids if id is None else np.ravel(id), kwargs)
        return np.asarray(start.obs), start.info

    def seed(self, seed: Seed = None) -> list[int]:
        """Seed the next games: with `seed + k` for env k, or with entry k of a list."""
        self.moves += 1
        seeds = [
            derive_seeds(None, "unseeded", 1)[0] if one is None else one % 2**31
            for one in seed_per_env(seed, len(self._ids))
        ]
        self._next_seeds[:] = seeds
        for space, one in zip(self.action_spaces, seeds):
            space.seed(one)
        return seeds

    def begin(self, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> Start:
        if unknown := {key for key, value in reset_kwargs.items() if value} - {"seed"}:
            raise UsageError(f"ALE's vector env can be reset with a seed, but not with {unknown}")
        self.moves += 1
        if reset_kwargs.get("seed") is not None:
            self._next_seeds[ids] = np.array(seed_per_env(reset_kwargs["seed"], len(self)))[ids]
        emulators = self._emulators()
        chosen = emulators.resets_with(np.unique(ids))
        screens, info = emulators.reset(chosen, self._next_seeds[chosen])
        self._next_seeds[chosen] = -1
        self._stacks[chosen], self._lives[chosen] = self._frames(screens), info["lives"]
        self._scores[chosen], self._steps[chosen] = 0, 0
        rows = dict(zip(chosen.tolist(), split_info(info, len(chosen))))
        return Start(ids, self._options.observe(self._stacks[ids]), [rows[k] for k in ids])

    def advance(self, actions: np.ndarray, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> Step:
        self.moves += 1
        screens, rew, terminated, truncated, info = self._emulators().step(actions, ids)
        frames = self._frames(screens)
        self._stacks[ids] = stacks = np.concatenate([self._stacks[ids, 1:], frames], axis=1)
        self._scores[ids] += rew
        self._steps[ids] += 1
        over, lives = terminated | truncated, info["lives"]
        lost_life = (lives > 0) & (lives < self._lives[ids]) & self._options.episode_life
        self._lives[ids] = lives
        rows = dict(zip(ids.tolist(), split_info(info, len(ids))))
        for (k, row), is_over in zip(rows.items(), over):
            row.update(game_info(is_over, self._scores[k], self._steps[k]))
        obs = self._options.observe(stacks)
        rew = np.sign(rew) if self._options.clip_rewards else rew
        started = None
        if (over | lost_life).any():
            started = self._next_episodes(ids[over], ids[lost_life & ~over], rows, reset_kwargs)
        return Step(ids, obs, rew, terminated | lost_life, truncated, list(rows.values()), started)

    def render(self) -> list[np.ndarray]:
        """Each env's newest preprocessed frame. For the screen itself, use `wrap_deepmind`."""
        return list(self._stacks[:, -1].copy())

    def describe(self) -> tuple[str | None, dict[str, Any]]:
        options = asdict(self._options)
        del options["frame_size"], options["screen_height"]  # which the observation space tells
        return self.spec[0].id, {**options, "frame_skip": FRAME_SKIP, "noop_max": NOOP_MAX}

    def close(self) -> None:
        self._ale, self._closed = None, True  # ALE's threads end when it is deleted

    def _next_episodes(
        self,
        new_game: np.ndarray,
        next_life: np.ndarray,
        rows: dict[int, Info],
        kwargs: dict[str, Any],
    ) -> Start:
        # A new life starts from its first frame repeated, which is how the buffer pads.
        self._stacks[next_life] = self._stacks[next_life, -1:]
        info = dict(rows)
        if len(new_game):
            info.update(zip(new_game.tolist(), self.begin(new_game, kwargs).info))
        ids = np.union1d(new_game, next_life)
        return Start(ids, self._options.observe(self._stacks[ids]), [info[k] for k in ids])

    def _frames(self, screens: np.ndarray) -> np.ndarray:
        """ALE gives each in a stack of one."""
        if not self._resizes:
            return screens
        return resized_quickly(screens[:, 0], self._options.frame_size)[:, None]

    def _emulators(self) -> Together | Apart:
        if self._closed:
            raise RuntimeError("this AtariVectorEnv has been closed")
        if self._ale is None:
            self._ale = (Together if self.lockstep else Apart)(**self._ale_arguments)
        return self._ale
