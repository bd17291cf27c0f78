"""The one interface of intrinsic rewards."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from mylib.core.construction import recorded
from mylib.core.errors import NonFiniteError, UsageError
from mylib.core.overrides import stock
from mylib.core.state import Stateful
from mylib.data import Batch, ReplayBuffer
from mylib.exploration.scales import Normalize, Normalizer
from mylib.exploration.visits import EpisodeVisits, fingerprints

Episodic = Literal["none", "gate", "sqrt"]


@stock
@recorded
class Bonus(Stateful, nn.Module, ABC):
    """A reward for novelty. Give one to any policy as `bonus=`.

    A subclass writes `forward`, and may take over any of three moments: `on_step`, `on_draw` and
    `learn`. The policy learns from `scale * normalized(raw)`.

    Args:
        normalize: divide by the running deviation of the raw bonus ("std") or of its discounted
            sum ("return"), or also subtract the mean ("standard").
        episodic: multiply by a term for the N visits that this episode has paid to the very same
            observation: 1 for the first and then 0 ("gate"), or 1 / √N ("sqrt").
        newest: look only at this many last entries of an observation's first axis, which for a
            stack are the newest frame's channels. 0 looks at all.
    """

    _stored_keys = {"normalizer": "_normalizer", "episode_visits": "_episode_visits"}

    def __init__(
        self,
        scale: float = 1.0,
        normalize: Normalize = "none",
        episodic: Episodic = "none",
        newest: int = 0,
    ) -> None:
        super().__init__()
        if episodic not in ("none", "gate", "sqrt"):
            raise UsageError(f"episodic is none, gate or sqrt, not {episodic!r}")
        self.scale, self._episodic, self._newest = scale, episodic, newest
        self._normalizer, self._episode_visits = Normalizer(normalize), EpisodeVisits()

    @abstractmethod
    def forward(self, rows: Batch) -> np.ndarray:
        """How novel [B] the rows are, from `obs`, `act` and `obs_next`. It changes nothing."""

    def on_step(self, rows: Batch, env_ids: np.ndarray, first: np.ndarray) -> np.ndarray:
        """The raw bonus [B] to store with one step of some envs. `first` marks new episodes.

        A collector calls this in order, for the steps that it stores in training mode.
        """
        with torch.no_grad():
            raw = np.asarray(self._novelty_on_step(rows, env_ids, first), float)
        if self._episodic != "none":
            if first.any():
                self._episode_visits.begin(
                    env_ids[first], fingerprints(self._seen(rows.obs[first]))
                )
            visits = self._episode_visits.count(env_ids, fingerprints(self._seen(rows.obs_next)))
            raw = raw * (visits == 1 if self._episodic == "gate" else visits**-0.5)
        if not np.isfinite(raw).all():
            raise NonFiniteError(
                f"{type(self).__name__} gave a non-finite bonus; it was not stored"
            )
        self._normalizer.count(raw, env_ids)
        return raw

    def on_draw(self, buffer: ReplayBuffer, indices: np.ndarray) -> np.ndarray:
        """The raw bonus [B] of rows that are about to be learned from: the stored one."""
        if "bonus" not in buffer.row_store.columns:
            raise UsageError(
                "the buffer's rows have no bonus: collect them with this policy, in training mode"
            )
        return buffer.bonus[indices]

    def learn(self, batch: Batch) -> dict[str, float]:
        """Improve on the batch of a policy's update, and return the numbers to log."""
        return {}

    def warm_up(self, batch: Batch) -> dict[str, float]:
        """`learn`, and forget how large the untrained bonus was."""
        self._normalizer.clear()
        return self.learn(batch)

    def normalized(self, raw: np.ndarray) -> np.ndarray:
        return self._normalizer(raw)

    def take_picture(self) -> np.ndarray | None:
        """Bytes [H, W, 3] for the log, if there are new ones. A trainer asks after each update."""
        return None

    def _novelty_on_step(self, rows: Batch, env_ids: np.ndarray, first: np.ndarray) -> np.ndarray:
        """`forward`, for a bonus that remembers what it is shown."""
        return self(rows)

    def _seen(self, obs: Any) -> Any:
        obs = obs.obs if isinstance(obs, Batch) and "obs" in obs else obs
        return obs[:, -self._newest :] if self._newest else obs
