"""The moments at which the training loop calls out, and what those calls may see of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from mylib.data import Collector
from mylib.data.collect.base import BaseCollector
from mylib.logger import BaseLogger
from mylib.policy import BasePolicy
from mylib.trainer.testing import Score


class Training(ABC):
    """A trainer as its hooks see it: its parts, its place, and its declared state."""

    policy: BasePolicy
    train_collector: BaseCollector | None
    test_collector: Collector | None
    logger: BaseLogger
    save_best_fn: Callable[[BasePolicy], Any] | None
    halt_fn: Callable[[], bool] | None
    verbose: bool
    epoch: int
    env_step: int
    halted: bool  # by a hook, so that only the last test is left

    def collectors(self) -> dict[str, BaseCollector]:
        both = {"train": self.train_collector, "test": self.test_collector}
        return {name: collector for name, collector in both.items() if collector is not None}

    def should_halt(self) -> bool:
        return self.halt_fn is not None and bool(self.halt_fn())

    @abstractmethod
    def has_work(self) -> bool: ...

    @abstractmethod
    def get_state(self) -> dict[str, Any]: ...

    @abstractmethod
    def set_state(self, state: dict[str, Any]) -> None: ...

    @abstractmethod
    def get_data_state(self) -> dict[str, Any]:
        """What must be kept of the buffer that is learned from, besides its rows."""

    @abstractmethod
    def set_data_state(self, state: dict[str, Any]) -> None: ...


class Resumed(NamedTuple):
    """What is left for the loop to do, once its state has been restored."""

    best: Score | None = None  # which may be later than that state
    refill_steps: int = 0


class Hooks:
    """In the order of a run. These serve a trainer that has no checkpoints."""

    def around_epoch(self, training: Training) -> AbstractContextManager[None]:
        """Surrounds each turn of the iterator, and so every call below."""
        return nullcontext()

    def before_start(self, training: Training) -> Resumed:
        return Resumed()

    def after_start(self, training: Training) -> None:
        """A new run has made its opening test."""

    def after_step(self, training: Training) -> bool:
        """Says whether to halt."""
        return training.should_halt()

    def around_test(self, training: Training) -> AbstractContextManager[None]:
        return nullcontext()

    def around_save_best(self, training: Training, score: Score) -> AbstractContextManager[None]:
        return nullcontext()

    def after_epoch(self, training: Training) -> bool:
        """Says whether to halt. It is not called once training is halted."""
        return False

    def on_error(self, training: Training, error: Exception) -> None:
        """Something other than an update has failed, and the error is about to be raised."""
