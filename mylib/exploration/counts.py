"""A bonus for observations that have seldom been seen."""

import numpy as np

from mylib.core.construction import recorded
from mylib.core.overrides import stock
from mylib.data import Batch
from mylib.exploration.bonus import Bonus, Episodic
from mylib.exploration.scales import Normalize
from mylib.exploration.visits import Visits, fingerprints


@stock
@recorded
class Counts(Bonus):
    """1 / √N for the Nth visit to an observation, in all envs together (Andres et al. 2022).

    Observations must match exactly, so noise makes it useless. Other arguments are `Bonus`'s.

    Args:
        lifelong: False leaves only the episodic term.
    """

    _stored_keys = {"visits": "_visits"}

    def __init__(
        self,
        scale: float = 0.005,
        normalize: Normalize = "none",
        episodic: Episodic = "gate",
        newest: int = 0,
        *,
        lifelong: bool = True,
    ) -> None:
        super().__init__(scale, normalize, episodic, newest)
        self._lifelong, self._visits = lifelong, Visits()

    def forward(self, rows: Batch) -> np.ndarray:
        """What one more visit would earn."""
        if not self._lifelong:
            return np.ones(len(rows.obs_next))
        keys = fingerprints(self._seen(rows.obs_next))
        return np.array([self._visits[key] + 1 for key in keys]) ** -0.5

    def _novelty_on_step(self, rows: Batch, env_ids: np.ndarray, first: np.ndarray) -> np.ndarray:
        if not self._lifelong:
            return self(rows)
        keys = fingerprints(self._seen(rows.obs_next))
        self._visits.update(keys)
        return np.array([self._visits[key] for key in keys]) ** -0.5
