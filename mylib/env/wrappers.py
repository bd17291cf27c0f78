"""Wrappers that change what a policy observes."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.core.statistics import RunningMeanStd
from mylib.env.backend import Info
from mylib.env.vector import Ids, StepResult, VectorEnvWrapper


class VectorEnvNormObs(VectorEnvWrapper):
    """Standardises the observations of one of our vector envs by their running statistics.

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
        self.obs_rms = RunningMeanStd(clip_max=clip_obs, epsilon=epsilon)

    def reset(self, id: Ids = None, **kwargs: Any) -> tuple[np.ndarray, list[Info]]:
        obs, info = self.venv.reset(id, **kwargs)
        return self._normalized(obs), info

    def step(self, action: Any, id: Ids = None) -> StepResult:
        obs, rew, terminated, truncated, info = self.venv.step(action, id)
        return self._normalized(obs), rew, terminated, truncated, info

    def get_obs_rms(self) -> RunningMeanStd:
        return self.obs_rms

    def set_obs_rms(self, obs_rms: RunningMeanStd) -> None:
        """Use these very statistics, not a copy."""
        self.obs_rms = obs_rms

    def get_state(self) -> dict[str, Any]:
        return self.obs_rms.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.obs_rms.set_state(state)

    def _normalized(self, obs: np.ndarray) -> np.ndarray:
        if obs.dtype == object:
            raise UsageError("VectorEnvNormObs needs observations that are arrays of one shape")
        if self.update_obs_rms:
            self.obs_rms.update(obs)
        return self.obs_rms.norm(obs)


class MaskFromInfo(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Moves an env's action mask from `info[key]` to where policies look: `{"obs", "mask"}`."""

    def __init__(self, env: gym.Env[Any, Any], key: str = "action_mask") -> None:
        gym.utils.RecordConstructorArgs.__init__(self, key=key)
        super().__init__(env)
        if not isinstance(actions := env.action_space, spaces.Discrete):
            raise UsageError(f"An action mask needs Discrete actions, but these are {actions}.")
        self._key, self._count = key, int(actions.n)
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
    if np.shape(info.get(key, ())) != (count,):
        raise UsageError(
            f"The env's info has no mask of {count} actions under {key!r}. "
            f"Its keys are {list(info)}."
        )
    return {"obs": obs, "mask": np.not_equal(info[key], 0).astype(np.int8)}
