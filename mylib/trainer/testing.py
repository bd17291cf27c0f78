"""Evaluating a policy."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mylib.core.errors import UsageError
from mylib.data import Collector, ReplayBuffer
from mylib.data.collect.outcome import summarize
from mylib.logger import BaseLogger
from mylib.policy import BasePolicy

RewardMetric = Callable[[np.ndarray], np.ndarray]


class Score(NamedTuple):
    """A test's result. The default is that of no test."""

    reward: float = -math.inf
    reward_std: float = 0.0
    epoch: int = -1


def test_episode(
    policy: BasePolicy,
    collector: Collector,
    test_fn: Callable[[int, int | None], Any] | None,
    epoch: int,
    n_episode: int,
    logger: BaseLogger | None = None,
    global_step: int | None = None,
    reward_metric: RewardMetric | None = None,
    *,
    gives_up: Callable[[float], bool] | None = None,
) -> dict[str, Any]:
    """Play `n_episode` whole games in eval mode. The result holds their raw scores.

    `gives_up` is that of `Collector.play_games`.

    Args:
        collector: plays the test envs.
        test_fn: is called first, with `epoch` and `global_step`.
        epoch, global_step: the epoch and the env step that the test is logged at.
        reward_metric: turns several agents' returns [N, agents] into one for each episode.
    """
    collector.start_episodes()
    collector.reset_buffer()
    policy.eval()
    if test_fn:
        test_fn(epoch, global_step)
    result = with_metric(collector.play_games(n_episode, gives_up=gives_up), reward_metric)
    if logger and global_step is not None:
        logger.log_test_data(result, global_step)
    return result


test_episode.__test__ = False  # type: ignore[attr-defined]  # or pytest collects it where imported


class GoalTest(NamedTuple):
    """A test that goes on if it reaches the goal, and may stop once it no longer can."""

    play: Callable[..., dict[str, Any]]  # `test_episode`, given all that is the same in each call
    is_enough: Callable[[float], bool]
    max_gain: float | None
    may_give_up: bool

    def run(self, test_fn: Any, count: int, confirming: int) -> dict[str, Any] | None:
        """`count` games, and `confirming` more if those are enough. None if it was given up."""
        result = self._more(test_fn, count, None)
        if result and confirming > 0 and self.is_enough(result["rew"]):
            return self._more(None, confirming, result)
        return result

    def _more(
        self, test_fn: Any, count: int, earlier: dict[str, Any] | None
    ) -> dict[str, Any] | None:
        scores, most = earlier["rews"] if earlier else [], self.max_gain or 0.0

        def is_hopeless(penalties: float) -> bool:
            best_sum = sum(scores) + count * most + penalties
            return not self.is_enough(best_sum / (len(scores) + count))

        can_tell = self.may_give_up and self.max_gain is not None and not is_hopeless(0)
        gives_up = is_hopeless if can_tell else None
        result = self.play(test_fn=test_fn, n_episode=count, gives_up=gives_up)
        if self.max_gain is not None and (result["rews"] > most).any():
            raise UsageError(f"max_gain is {most:g}, but a game scored {result['rews'].max():g}")
        if can_tell and result["n/ep"] < count:
            return None
        return _pooled(earlier, result) if earlier else result


def projected_score(buffer: ReplayBuffer, steps: int, max_gain: float) -> float:
    """What a game to `max_gain` points would end at, by the rewards of the newest `steps` rows.

    It tells of the policy as it is now, while finished games mostly tell of how it was.
    """
    rings = buffer.row_store.rings
    back = np.arange(-(-steps // rings.count))
    rows = rings.shift(rings.newest()[:, None], -back)[back < rings.length[:, None]]
    rewards = buffer.rew[rows] if len(rows) else np.zeros(0)
    won, lost = rewards.clip(min=0).sum(), -rewards.clip(max=0).sum()
    return float(max_gain * (won - lost) / max(won, lost)) if won or lost else -math.inf


def _pooled(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Two collect results as one."""
    arrays = [key for key, value in first.items() if isinstance(value, np.ndarray)]
    result = first | {key: np.concatenate([first[key], second[key]]) for key in arrays}
    result["n/st"] += second["n/st"]
    return result | summarize(result["rews"], result["lens"])


def with_metric(result: dict[str, Any], reward_metric: RewardMetric | None) -> dict[str, Any]:
    """A collect result whose returns have been through `reward_metric`."""
    if reward_metric is None or not result["n/ep"]:
        return result
    return {**result, **summarize(reward_metric(result["rews"]), result["lens"])}
