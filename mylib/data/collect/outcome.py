"""What one call of `Collector.collect` has gathered."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mylib.env.scores import GAME_KEYS

_NO_MOMENTS = {"rew": 0.0, "rew_std": 0.0, "len": 0.0, "len_std": 0.0}


@dataclass
class Outcome:
    steps: int = 0
    penalties: float = 0.0  # the sum of the negative rewards, if anyone asked for it
    # One entry per finished episode.
    returns: list[Any] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    # One entry per finished game, which is an episode unless the env says otherwise.
    game_scores: list[Any] = field(default_factory=list)
    game_lengths: list[int] = field(default_factory=list)
    game_measures: list[list[float]] = field(default_factory=list)  # if any were asked for

    def add_episode(self, total: Any, length: int, info: dict[str, Any], ends_game: bool) -> bool:
        """Count a finished episode, and say whether it finished a game, which is counted too.

        It did unless its last `info` says otherwise. `ends_game` overrules that.
        """
        self.returns.append(total)
        self.lengths.append(length)
        if info.keys() >= GAME_KEYS and info["game_steps"]:  # 0 stands for another env's keys
            if not (info["game_over"] or ends_game):
                return False
            total, length = info["game_score"], info["game_steps"]
        self.game_scores.append(total)
        self.game_lengths.append(length)
        return True

    def include(self, other: "Outcome") -> None:
        """Add another's steps, episodes and games, but not its rows, which are another buffer's."""
        self.steps += other.steps
        for name in ("returns", "lengths", "game_scores", "game_lengths"):
            getattr(self, name).extend(getattr(other, name))

    def result(self) -> dict[str, Any]:
        if not (self.lengths or self.game_lengths or self.starts):  # as after most short collects
            return {
                "n/st": self.steps,
                "n/ep": 0,
                "rews": np.empty(0),
                "lens": np.empty(0, int),
                **_NO_MOMENTS,
                "idxs": np.empty(0, int),
                "game_rews": np.empty(0),
                "game_lens": np.empty(0, int),
            }
        return {
            "n/st": self.steps,
            **summarize(self.returns, self.lengths),
            "idxs": np.array(self.starts, int),
            "game_rews": np.array(self.game_scores, float),
            "game_lens": np.array(self.game_lengths, int),
            **({"game_info": np.array(self.game_measures)} if self.game_measures else {}),
        }


def summarize(returns: Sequence[Any] | np.ndarray, lengths: Any) -> dict[str, Any]:
    """The entries of a collect result that describe finished episodes."""
    rews, lens = np.array(returns, float), np.array(lengths, int)
    result: dict[str, Any] = {"n/ep": len(lens), "rews": rews, "lens": lens}
    if not len(lens):
        return result | _NO_MOMENTS
    if rews.shape == (1,):
        return result | _NO_MOMENTS | {"rew": rews.item(), "len": float(lens.item())}
    for key, values in (("rew", rews), ("len", lens)):
        # NumPy's own mean and std take longer than a step of a small env.
        mean = float(values.sum()) / max(1, values.size)
        spread = values - mean
        variance = np.vdot(spread, spread) / values.size if values.size > 1 else 0.0
        result[key], result[f"{key}_std"] = mean, math.sqrt(variance)
    return result
