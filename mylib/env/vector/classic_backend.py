"""Tianshou-style vector envs behind the collector's interface."""

from typing import Any

import numpy as np

from mylib.env.backend import Backend, Start, Step, describe_spec, split_info
from mylib.env.old_spaces import modern
from mylib.env.vector.envs import BaseVectorEnv, VectorEnvWrapper
from mylib.env.vector.moves import Moves


class ClassicBackend(Backend):
    """Drives the public `step` and `reset` of a Tianshou-style vector env, overridden or not."""

    lockstep = False

    def __init__(self, env: Any) -> None:
        self.is_async = getattr(env, "is_async", False)
        self._env = core = env
        while isinstance(core, VectorEnvWrapper):
            core = core.venv
        self._ours = core if isinstance(core, BaseVectorEnv) else None
        self._moves = Moves([core]) if self._ours is None else self._ours.moves
        self.action_spaces = self._per_env(env.action_space)
        if self._ours is None:
            self.action_spaces = list(map(modern, self.action_spaces))
        self.single_observation_space = self._per_env(getattr(env, "observation_space", None))[0]

    @property
    def moves(self) -> int:  # type: ignore[override]
        return self._moves.count

    def begin(self, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> Start:
        self._moves.add()
        if self.is_async and self._ours is not None:
            self._ours.abandon_steps(ids)
        obs, info = self._env.reset(ids, **reset_kwargs)
        return Start(ids, obs, split_info(info, len(ids)))

    def advance(self, actions: np.ndarray, ids: np.ndarray, reset_kwargs: dict[str, Any]) -> Step:
        self._moves.add()
        result = self._env.step(actions if len(ids) else None, ids)
        if self.is_async:
            ids = np.array([info["env_id"] for info in result[4]])
            ids, result = np.sort(ids), [part[ids.argsort()] for part in result]
        obs, rew, terminated, truncated, info = result
        ended = ids[np.logical_or(terminated, truncated)]
        started = self.begin(ended, reset_kwargs) if len(ended) else None
        infos = info.tolist() if type(info) is np.ndarray else split_info(info, len(ids))
        return Step(ids, obs, rew, terminated, truncated, infos, started)

    def render(self) -> Any:
        return self._env.render()

    def journals(self) -> list[Any]:
        if self._ours is None or self.is_async:  # whose envs are ahead of their collector
            return super().journals()
        return self._ours.command(None, "journal")

    def replay(self, journals: list[Any]) -> np.ndarray:
        if self._ours is None or self.is_async:
            return super().replay(journals)
        self._moves.add()
        return np.array([self._ours.command(k, "replay", one)[0] for k, one in enumerate(journals)])

    def describe(self) -> tuple[str | None, dict[str, Any]]:
        task, preprocessing = describe_spec(self._per_env(getattr(self._env, "spec", None))[0])
        if hasattr(self._env, "obs_rms"):
            preprocessing = {**preprocessing, "normalized_obs": True}
        return task, preprocessing

    def _per_env(self, space: Any) -> list[Any]:
        return space if isinstance(space, list) else [space] * len(self._env)
