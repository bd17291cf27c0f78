"""A run's best policy on disk, and the envs' statistics that belong with such weights."""

from pathlib import Path
from typing import Any

from mylib.data import Collector
from mylib.policy import BasePolicy
from mylib.run.shipping.manifest import (
    AGENT_NAME,
    describe_noise,
    describe_policy,
    load_as_tested,
    write_manifest,
)
from mylib.run.shipping.normalizer import describe_normalizer, normalizer_of, restore_normalizer
from mylib.run.weights import WEIGHTS_NAME, load_weights, save_weights
from mylib.trainer.base import Trainer


class BestPolicy:
    """policy.pth and agent.json. Once there is a `trainer`, they say how its tests see and act."""

    def __init__(self, folder: Path, policy: BasePolicy) -> None:
        self.trainer: Trainer | None = None
        self.weights, self.manifest = folder / WEIGHTS_NAME, folder / AGENT_NAME
        self._description, self._noise = describe_policy(policy), describe_noise(None)

    def save(self, policy: BasePolicy) -> None:
        self.save_weights(policy, self.weights)
        if self.trainer and self.trainer.test_collector and not policy.training:
            self.describe(self.trainer.test_collector)

    def save_weights(self, policy: BasePolicy, path: Path) -> None:
        save_weights(
            policy, path, describe_normalizer(one.env if (one := self._player()) else None)
        )

    def describe(self, tests: Collector | None = None) -> None:
        """Write agent.json. Give `tests` when the policy has been made ready for one."""
        if tests is not None:
            self._noise = describe_noise(tests)
        trainer: Any = self.trainer
        source = self._player() or (trainer.train_collector or trainer).buffer.origin
        write_manifest(self.manifest, self._description, self._noise, source)

    def load(self, tests: Collector) -> None:
        """Put the saved weights, and their statistics, in place of the latest."""
        assert self.trainer is not None
        if not self.weights.exists():  # the trainer was given no save_best_fn
            self.save(self.trainer.policy)
        if normalizer := load_weights(self.trainer.policy, self.weights):
            restore_normalizer(tests.env, normalizer, self.weights)
            tests.reset_env()  # its first observations went through the last statistics
        self.describe(tests)

    def _player(self) -> Collector | None:
        trainer = self.trainer
        player = (trainer.test_collector or trainer.train_collector) if trainer else None
        return player if isinstance(player, Collector) else None


class LoadedStatistics:
    """The normaliser that was saved with the weights of `--resume-path`, if one was."""

    def __init__(self) -> None:
        self._description: dict[str, Any] | None = None
        self._source = ""
        self._restored: list[object] = []  # each only once, as a warm-up then moves them

    def load_with(self, policy: BasePolicy, path: str, only_to_play: bool) -> None:
        """Load the weights into `policy`, and keep their statistics for its envs."""
        self._description, self._source = load_as_tested(policy, path, only_to_play), path

    def offer(self, all_envs: list[Any]) -> None:
        """As early as envs are known, so that a warm-up already sees what the weights saw."""
        for envs in all_envs if self._description else ():
            if normalizer_of(envs) is not None:
                self._restore(envs)

    def require(self, collector: object) -> None:
        if self._description and isinstance(collector, Collector):
            self._restore(collector.env)
            collector.reset_env()

    def _restore(self, envs: Any) -> None:
        normalizer = normalizer_of(envs)
        if self._description and (normalizer is None or normalizer.obs_rms not in self._restored):
            restore_normalizer(envs, self._description, self._source)  # which refuses None
            self._restored += [normalizer.obs_rms] if normalizer else []
