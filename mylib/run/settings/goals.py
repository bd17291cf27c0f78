"""The settings of scripts that can learn in hindsight, on an env that has goals."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np

from mylib.core.errors import UsageError
from mylib.data import HERVectorReplayBuffer
from mylib.data.hindsight import GoalFn
from mylib.run.settings.base import GymSettings
from mylib.run.settings.offpolicy import OffPolicySettings
from mylib.run.settings.roles import Range, Training, needs

_AT_LEAST_1 = Range("at least 1", lambda x: x >= 1)
_USUAL_HORIZON = 50


@dataclass(frozen=True)
class HindsightSettings(OffPolicySettings, GymSettings):
    """For envs with gymnasium-robotics' goal interface."""

    # use hindsight experience replay, which relabels episodes with goals that they achieved
    her: Training[bool] = False
    # with --her, one in this many episodes keeps its own goal
    future_k: Annotated[Training[float], _AT_LEAST_1, needs("her")] = 5.0

    def make_hindsight_buffer(
        self, buffer_class: type[HERVectorReplayBuffer], envs: Any
    ) -> HERVectorReplayBuffer:
        """With the rules of the first of `envs`, a `DummyVectorEnv`."""
        env = envs.workers[0].env
        parts = getattr(env.observation_space, "spaces", ())
        if "achieved_goal" not in parts or not env.has_wrapper_attr("compute_reward"):
            raise UsageError(
                f"--her needs an env whose observations have an achieved_goal and a desired_goal, "
                f"and which has a compute_reward method. {self.task} does not."
            )
        goal = env.observation_space["achieved_goal"].sample()
        rewards = _batched(env.get_wrapper_attr("compute_reward"), goal)
        ends = None
        if env.has_wrapper_attr("compute_terminated"):
            judge = env.get_wrapper_attr("compute_terminated")
            ends = _batched(judge, goal) if judge(goal, goal, {}) else None  # or no goal ends it
        horizon = env.spec.max_episode_steps or _USUAL_HORIZON
        sizes = self.buffer_size, self.training_num
        return buffer_class(*sizes, rewards, horizon, self.future_k, compute_terminated_fn=ends)


def _batched(judge: Any, goal: np.ndarray) -> GoalFn:
    """The interface asks for methods that take batches, but some take only single goals."""
    goals = np.stack([goal] * (len(np.atleast_1d(goal)) + 1))
    try:
        takes_batches = np.shape(judge(goals, goals, {})) == goals.shape[:1]
    except (ValueError, TypeError):
        takes_batches = False
    return partial(_judged, judge, takes_batches)


def _judged(judge: Any, takes_batches: bool, achieved: np.ndarray, desired: np.ndarray) -> Any:
    if takes_batches:
        return judge(achieved, desired, {})
    return np.array([judge(one, other, {}) for one, other in zip(achieved, desired)])
