"""Wrappers that change what a policy observes."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.core.statistics import RunningMeanStd
from mylib.env.actions import flat_mask, mask_size
from mylib.env.backend import Info
from mylib.env.normalize import LeafMeanStd, normalized_space, statistics_for
from mylib.env.vector.envs import Ids, StepResult, VectorEnvWrapper, stack_obs


class VectorEnvNormObs(VectorEnvWrapper):
    """Standardises the observations of one of our vector envs by their running statistics.

    Each Box of a nested observation has statistics of its own. Classes, text and masks are left
    alone. `observation_space` describes the result.

    Args:
        update_obs_rms: count what is seen. Test envs should not, and should be given the training
            envs' statistics with `set_obs_rms`.
        clip_obs: the bound of the result.
        epsilon: added to the variance.
    """

    def __init__(
        self,
        venv: Any,
        update_obs_rms: bool = True,
        clip_obs: float | None = 10.0,
        epsilon: float = float(np.finfo(np.float32).eps),
    ) -> None:
        if isinstance(venv, gym.vector.VectorEnv) or not hasattr(venv, "step"):
            raise UsageError(
                "VectorEnvNormObs wraps a DummyVectorEnv, SubprocVectorEnv or ShmemVectorEnv, "
                f"not a {type(venv).__name__}"
            )
        super().__init__(venv)
        self.update_obs_rms = update_obs_rms
        raw = getattr(venv, "observation_space", None)
        self._raw_spaces: list[Any] = raw if isinstance(raw, list) else [raw] * len(venv)
        self.obs_rms = statistics_for(self._raw_spaces[0], clip_obs, epsilon)

    @property
    def observation_space(self) -> list[Any]:
        return [normalized_space(space, self.obs_rms.clip_max) for space in self._raw_spaces]

    def reset(self, id: Ids = None, **kwargs: Any) -> tuple[np.ndarray, list[Info]]:
        obs, info = self.venv.reset(id, **kwargs)
        return self._normalized(obs), info

    def step(self, action: Any, id: Ids = None) -> StepResult:
        obs, rew, terminated, truncated, info = self.venv.step(action, id)
        return self._normalized(obs), rew, terminated, truncated, info

    def get_obs_rms(self) -> RunningMeanStd | LeafMeanStd:
        return self.obs_rms

    def set_obs_rms(self, obs_rms: RunningMeanStd | LeafMeanStd) -> None:
        """Use these very statistics, not a copy."""
        self.obs_rms = obs_rms

    def get_state(self) -> dict[str, Any]:
        return self.obs_rms.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.obs_rms.set_state(state)

    def _normalized(self, obs: np.ndarray) -> np.ndarray:
        if obs.dtype == object and isinstance(self.obs_rms, RunningMeanStd):
            raise UsageError("VectorEnvNormObs needs observations that are arrays of one shape")
        if self.update_obs_rms:
            self.obs_rms.update(obs)
        scores = self.obs_rms.norm(obs)
        return stack_obs(scores) if scores.dtype == object else scores


class MaskFromInfo(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Moves an env's action mask from `info[key]` to where policies look: `{"obs", "mask"}`.

    Args:
        key: the entry of `info` that holds the mask.
    """

    def __init__(self, env: gym.Env[Any, Any], key: str = "action_mask") -> None:
        gym.utils.RecordConstructorArgs.__init__(self, key=key)
        super().__init__(env)
        self._key, self._count = key, mask_size(env.action_space)
        if not self._count:
            raise UsageError(
                "An action mask needs Discrete, MultiDiscrete or MultiBinary actions, "
                f"but these are {env.action_space}."
            )
        mask = spaces.MultiBinary(self._count)
        self.observation_space = spaces.Dict(obs=env.observation_space, mask=mask)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        return with_mask(obs, info, self._key, self._count), info

    def step(self, action: Any) -> Any:
        obs, rew, terminated, truncated, info = self.env.step(action)
        masks = {self._key: np.zeros(self._count), **info} if terminated else info
        return with_mask(obs, masks, self._key, self._count), rew, terminated, truncated, info


def with_mask(obs: Any, info: Info, key: str, count: int) -> dict[str, Any]:
    if len(mask := flat_mask(info.get(key, ()))) != count:
        raise UsageError(
            f"The env's info has no mask of {count} actions under {key!r}. "
            f"Its keys are {list(info)}."
        )
    return {"obs": obs, "mask": mask}
