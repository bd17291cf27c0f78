"""Gymnasium's vector envs behind the collector's interface, in each of their autoreset modes."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from mylib.core.errors import UsageError
from mylib.core.rng import new_generator
from mylib.env.backend import Backend, Info, Observations, Start, Step, describe_spec, split_info


class GymnasiumBackend(Backend):
    lockstep = True

    def __init__(self, env: gym.vector.VectorEnv) -> None:
        self._env = env
        self._ids = np.arange(env.num_envs)
        core = env.unwrapped
        # The attribute comes first: ALE's instances all share one `metadata` dict.
        mode = getattr(core, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._is_ale = type(core).__module__.startswith("ale_py")
        if self._is_ale and getattr(core, "batch_size", None) != env.num_envs:
            raise UsageError("Collector steps envs together: leave ALE's batch_size unset")
        # Without shared memory, a pending autoreset survives `reset` and swallows the next step.
        self._reset_cancels_autoreset = not isinstance(core, AsyncVectorEnv) or core.shared_memory
        # Other envs, and some wrappers, ignore a reset mask or refuse one.
        self._resets_apart = self._mode is AutoresetMode.DISABLED or (
            env is core
            and (self._is_ale or isinstance(core, SyncVectorEnv | AsyncVectorEnv))
            and (self._reset_cancels_autoreset or self._mode is AutoresetMode.SAME_STEP)
        )
        self._awaiting_reset = np.zeros(env.num_envs, bool)
        self._ale_frames = np.zeros(env.num_envs, int)
        self.moves = 0
        self.observation_space = env.single_observation_space
        self.action_spaces = [copy.deepcopy(env.single_action_space) for _ in self._ids]
        for space, seed in zip(self.action_spaces, self._env_seeds()):
            space.seed(seed)

    def begin(self, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> Start:
        self.moves += 1
        if self._resets_apart and len(ids) < len(self._ids):
            options = {**(reset_kwargs.get("options") or {}), "reset_mask": np.isin(self._ids, ids)}
            reset_kwargs = {**reset_kwargs, "options": options}
        else:
            ids = self._ids
        obs, info = self._env.reset(**reset_kwargs)
        if self._reset_cancels_autoreset:
            self._awaiting_reset[ids] = False
        self._ale_frames[ids] = 0
        return self._start(ids, self._split_obs(obs), split_info(info, len(self._ids)))

    def advance(self, actions: np.ndarray, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> Step:
        we_reset = self._resets_apart and self._mode is not AutoresetMode.SAME_STEP
        if reset_kwargs and not we_reset:
            raise UsageError(
                "This vector env resets by itself, so gym_reset_kwargs cannot reach its resets. "
                "Make it with autoreset_mode=AutoresetMode.DISABLED."
            )
        self.moves += 1
        batched_obs, rew, terminated, truncated, batched_info = self._env.step(self._join(actions))
        obs, info = self._split_obs(batched_obs), split_info(batched_info, len(ids))
        step = Step(ids, obs, np.array(rew), np.array(terminated), np.array(truncated), info, None)
        ended = step.ended
        if self._mode is AutoresetMode.SAME_STEP:
            self._recover_finals(step, ids[ended])
        elif not we_reset:
            self._drop_resets(step)
            self._awaiting_reset = ended
        elif ended.any():
            step.started = self.begin(ids[ended], reset_kwargs)
        for env_id, row in zip(step.ids.tolist(), step.info):
            row["env_id"] = env_id
        return step

    def describe(self) -> tuple[str | None, dict[str, Any]]:
        return describe_spec(self._env.spec)

    def render(self) -> Any:
        return self._env.render()

    def _recover_finals(self, step: Step, ended: np.ndarray) -> None:
        """In same-step mode the results hold the new episode, and `info` the end of the old."""
        if self._is_ale:
            self._require_new_games(step, ended)
        # ALE gives every env a `final_obs`, which is junk unless that env ended.
        finals = [row.pop("final_obs", None) for row in step.info]
        final_infos = [row.pop("final_info", {}) for row in step.info]
        if not len(ended):
            return
        step.started = self._start(ended, step.obs_next, step.info)
        newest = getattr(self._env.unwrapped, "_env_obs", None)
        for k in ended:
            if newest and isinstance(finals[k], np.ndarray | dict) and finals[k] is newest[k]:
                raise UsageError(
                    f"Env {k} reuses its observation, so gymnasium's same-step reset overwrote the "
                    "final one. Return a copy from the env, or use another autoreset mode."
                )
            step.obs_next[k], step.info[k] = finals[k], final_infos[k]

    def _require_new_games(self, step: Step, ended: np.ndarray) -> None:
        frames = np.array([row["episode_frame_number"] for row in step.info])
        played = self._ale_frames[ended]
        if ((frames[ended] > played) & (played > 0) & step.terminated[ended]).any():
            raise UsageError(
                "With life_loss_info=True, ALE reports endings without their final observation. "
                "Use make_atari_env, which ends an episode at each lost life."
            )
        self._ale_frames = frames

    def _drop_resets(self, step: Step) -> None:
        """In next-step mode, an env that ended last time has made a reset and no transition."""
        if not np.count_nonzero(self._awaiting_reset):
            return
        step.started = self._start(self._ids[self._awaiting_reset], step.obs_next, step.info)
        ids = step.ids = self._ids[~self._awaiting_reset]
        step.obs_next, step.info = _pick(step.obs_next, ids), _pick(step.info, ids)
        step.rew = step.rew[ids]
        step.terminated, step.truncated = step.terminated[ids], step.truncated[ids]

    @staticmethod
    def _start(ids: np.ndarray, obs: Observations, info: list[Info]) -> Start:
        return Start(ids, _pick(obs, ids), _pick(info, ids))

    def _split_obs(self, obs: Any) -> Observations:
        """One observation per env, copied because `copy=False` envs write into theirs again."""
        if isinstance(obs, np.ndarray):
            return obs if self._is_ale and self._env is self._env.unwrapped else obs.copy()
        return list(iterate(self._env.observation_space, copy.deepcopy(obs)))

    def _join(self, actions: np.ndarray) -> Any:
        if actions.dtype != object:
            return actions
        space = self._env.single_action_space
        out: Any = create_empty_array(space, len(actions))
        return concatenate(space, list(actions), out)

    def _env_seeds(self) -> list[int]:
        """The envs' own seeds where they tell them, so that seeding them fixes random actions."""
        core = self._env.unwrapped
        if isinstance(core, SyncVectorEnv | AsyncVectorEnv) and min(core.np_random_seed) >= 0:
            return list(core.np_random_seed)
        return new_generator().integers(2**31, size=len(self._ids)).tolist()


def _pick(rows: Any, ids: np.ndarray) -> Any:
    return rows[ids] if isinstance(rows, np.ndarray) else [rows[k] for k in ids.tolist()]
