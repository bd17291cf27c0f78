"""Gymnasium's vector envs behind the collector's interface, in each of their autoreset modes."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import flatten
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from gymnasium.wrappers.vector import ClipReward, NormalizeReward

from mylib.core.errors import UsageError
from mylib.core.rng import new_generator
from mylib.env.backend import Backend, Info, Observations, Start, Step, describe_spec, split_info
from mylib.env.scores import GAME_KEYS, game_info, wrappers_of
from mylib.env.vector.hooks import hooks_of

_RESCALING = (ClipReward, NormalizeReward)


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
        self._hooks = hooks_of(core)
        # Other envs, and some wrappers, ignore a reset mask or refuse one.
        self._resets_apart = self._mode is AutoresetMode.DISABLED or (
            env is core
            and (self._is_ale or isinstance(core, SyncVectorEnv | AsyncVectorEnv))
            and (self._hooks.reset_cancels_autoreset or self._mode is AutoresetMode.SAME_STEP)
        )
        self._resets_in_step = self._mode is AutoresetMode.SAME_STEP
        self._ale_frames = np.zeros(env.num_envs, int)
        # There the reset runs in a worker, out of reach of the hooks.
        self._may_lose_finals = (
            isinstance(core, AsyncVectorEnv)
            and self._resets_in_step
            and env.single_observation_space.is_np_flattenable
        )
        self._shown: Any = None
        self._keeps_score = any(isinstance(one, _RESCALING) for one in wrappers_of(env))
        self._scores, self._steps = np.zeros(env.num_envs), np.zeros(env.num_envs, int)
        self.single_observation_space = env.single_observation_space
        self.action_spaces = [copy.deepcopy(env.single_action_space) for _ in self._ids]
        for space, seed in zip(self.action_spaces, self._env_seeds()):
            space.seed(seed)

    @property
    def moves(self) -> int:  # type: ignore[override]
        return self._hooks.moves.count

    def begin(self, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> Start:
        if self._resets_apart and len(ids) < len(self._ids):
            (chosen := np.zeros(len(self._ids), bool))[ids] = True
            options = {**(reset_kwargs.get("options") or {}), "reset_mask": chosen}
            reset_kwargs = {**reset_kwargs, "options": options}
        else:
            ids = self._ids
        obs, info = self._env.reset(**reset_kwargs)
        self._ale_frames[ids] = self._scores[ids] = self._steps[ids] = 0
        self._shown = self._split_obs(obs)
        return self._start(ids, self._shown, split_info(info, len(self._ids)))

    def advance(self, actions: np.ndarray, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> Step:
        we_reset = self._resets_apart and not self._resets_in_step
        if reset_kwargs and not we_reset:
            raise UsageError(
                "This vector env resets by itself, so gym_reset_kwargs cannot reach its resets. "
                "Make it with autoreset_mode=AutoresetMode.DISABLED."
            )
        awaiting_reset = self._hooks.awaiting_reset
        batched_obs, rew, terminated, truncated, batched_info = self._env.step(self._join(actions))
        has_info = len(batched_info) or self._resets_in_step or self._keeps_score
        info = split_info(batched_info, len(ids)) if has_info else None
        obs = self._split_obs(batched_obs)
        step = Step(ids, obs, np.array(rew), np.array(terminated), np.array(truncated), info, None)
        if self._resets_in_step:
            self._recover_finals(step, ids[step.ended])
        elif not we_reset:
            self._drop_resets(step, awaiting_reset)
        if self._keeps_score:
            self._add_scores(step)
        if we_reset and len(ended := ids[step.ended]):
            step.started = self.begin(ended, reset_kwargs)
        if step.info:
            for env_id, row in zip(step.ids.tolist(), step.info):
                row["env_id"] = env_id
        return step

    def describe(self) -> tuple[str | None, dict[str, Any]]:
        return describe_spec(self._env.spec)

    def render(self) -> Any:
        return self._env.render()

    def _recover_finals(self, step: Step, ended: np.ndarray) -> None:
        """In same-step mode the results hold the new episode, and `info` the end of the old."""
        assert step.info is not None
        if self._is_ale:
            self._require_new_games(step, ended)
        # ALE gives every env a `final_obs`, which is junk unless that env ended.
        finals = [row.pop("final_obs", None) for row in step.info]
        final_infos = [row.pop("final_info", {}) for row in step.info]
        if self._may_lose_finals:
            self._require_true_finals(finals, step.obs_next, ended)
        if not len(ended):
            return
        step.started = self._start(ended, step.obs_next, step.info)
        for k in ended:
            step.obs_next[k], step.info[k] = finals[k], final_infos[k]

    def _require_true_finals(self, finals: list[Any], obs: Observations, ended: np.ndarray) -> None:
        """An env that reuses its array ends every episode on the next one's first observation."""
        before, self._shown = self._shown, copy.copy(obs)
        space = self._env.single_observation_space
        for k in ended:
            final, first, last = (np.asarray(flatten(space, o[k])) for o in (finals, obs, before))
            if np.isscalar(finals[k]) or not np.array_equal(final, first):
                self._may_lose_finals = False
                return
            if not np.array_equal(final, last):
                raise UsageError(
                    f"Env {k} ended an episode on the next one's first observation. If it reuses "
                    "its array, gymnasium's same-step reset overwrote the final one. Return a copy "
                    "from the env, or use another autoreset mode."
                )

    def _add_scores(self, step: Step) -> None:
        assert step.info is not None
        self._scores[step.ids] += self._hooks.raw_rewards[step.ids]
        self._steps[step.ids] += 1
        for row in np.flatnonzero(step.ended):
            k = step.ids[row]
            if not step.info[row].keys() >= GAME_KEYS:
                step.info[row].update(game_info(True, self._scores[k], self._steps[k]))
            self._scores[k] = self._steps[k] = 0

    def _require_new_games(self, step: Step, ended: np.ndarray) -> None:
        assert step.info is not None
        frames = np.array([row["episode_frame_number"] for row in step.info])
        played = self._ale_frames[ended]
        if ((frames[ended] > played) & (played > 0) & step.terminated[ended]).any():
            raise UsageError(
                "With life_loss_info=True, ALE reports endings without their final observation. "
                "Use make_atari_env, which ends an episode at each lost life."
            )
        self._ale_frames = frames

    def _drop_resets(self, step: Step, awaiting_reset: np.ndarray) -> None:
        """In next-step mode, an env that ended last time has made a reset and no transition."""
        if not len(restarted := awaiting_reset.nonzero()[0]):
            return
        step.started = self._start(restarted, step.obs_next, step.info)
        ids = step.ids = (~awaiting_reset).nonzero()[0]
        step.obs_next = _pick(step.obs_next, ids)
        step.info = None if step.info is None else _pick(step.info, ids)
        step.rew = step.rew[ids]
        step.terminated, step.truncated = step.terminated[ids], step.truncated[ids]

    @staticmethod
    def _start(ids: np.ndarray, obs: Observations, info: list[Info] | None) -> Start:
        picked = [{} for _ in range(len(ids))] if info is None else _pick(info, ids)
        return Start(ids, _pick(obs, ids), picked)

    def _split_obs(self, obs: Any) -> Observations:
        """One observation per env, copied because `copy=False` envs write into theirs again."""
        if isinstance(obs, np.ndarray):
            return obs if self._is_ale and self._env is self._env.unwrapped else obs.copy()
        return list(iterate(self._env.observation_space, copy.deepcopy(obs)))

    def _join(self, actions: np.ndarray) -> Any:
        if actions.dtype.kind != "O":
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
    return rows.take(ids, 0) if isinstance(rows, np.ndarray) else [rows[k] for k in ids.tolist()]
