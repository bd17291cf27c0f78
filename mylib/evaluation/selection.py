"""Choosing among the policies of a training run without an env."""

from mylib.data import ReplayBuffer
from mylib.evaluation.fitted_q import FREQUENCIES, FittedQ, states_of, wave_regression
from mylib.evaluation.logs import Log
from mylib.evaluation.simulation import Simulator
from mylib.evaluation.targets import actions_of, decider
from mylib.policy import BasePolicy

_MOST_ROWS = 30_000
_RIDGE = 0.1


class ValueEstimator:
    """Gives a policy's value for an `OfflineTrainer`'s `value_fn`.

    That is its return in a model of the dynamics or, for episodes of one step and for wide
    observations, by fitted Q evaluation. Every policy meets the same model and random numbers, so
    their differences are steadier than their values. The best of many such values is too high:
    judge that policy on other episodes.

    Args:
        buffer: episodes with actions as the policies store them.
    """

    def __init__(self, buffer: ReplayBuffer, gamma: float) -> None:
        self._log = log = Log.of(buffer, _MOST_ROWS, as_stored=True)
        self._gamma, states = gamma, states_of(log)
        self._model = (
            Simulator(log, states)
            if Simulator.suits(log, states)
            else wave_regression(log, states, FREQUENCIES[1], ridge=_RIDGE)
        )

    def __call__(self, policy: BasePolicy) -> float:
        decide = decider(lambda obs: policy.map_action_inverse(actions_of(policy, obs)), self._log)
        if isinstance(self._model, Simulator):
            return self._model.value(decide, self._gamma)
        return FittedQ(self._model, decide(self._log.obs), self._gamma).value
