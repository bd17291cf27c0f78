"""Training from a buffer that does not change."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from threading import Event
from typing import Any

import numpy as np

from mylib.core.errors import UsageError
from mylib.data import Collector, ReplayBuffer
from mylib.data.buffer import checkpointing
from mylib.logger import BaseLogger, LazyLogger
from mylib.logger.base import CheckpointFn
from mylib.policy import BasePolicy
from mylib.trainer.base import Trainer, require_not_negative, require_positive
from mylib.trainer.checkpoint.checkpoints import Checkpoints
from mylib.trainer.helper_thread import helper_thread
from mylib.trainer.spellings import accepts_older_keywords
from mylib.trainer.testing import RewardMetric

_UPDATES_PER_ROUND = 4  # when overlapping: few enough to stay in cache, enough to even out
_HELD_OUT_ROWS = 4096


@accepts_older_keywords
@dataclass(eq=False, repr=False)
class OfflineTrainer(Trainer):
    """Makes `update_per_epoch` updates from `buffer` in each epoch.

    `env_step` counts the rows trained on. Other arguments are those of `OffpolicyTrainer`.

    Args:
        held_out: rows that are not trained on, as from `hold_out`. After each epoch, the losses
            on up to 4,096 of them join the stats and the log, as "held_out/loss" and so on.
        value_fn: in place of tests, gives the policy's value after each epoch, as a
            `ValueEstimator` does. It is logged as "estimated_value", and the best is saved.
        overlap: draw batches and find their targets on a second thread, where that changes no
            result.

    Examples:
        >>> obs, act, ends = torch.randn(9, 4).numpy(), [0, 1] * 4, [False] * 7 + [True]
        >>> buffer = ReplayBuffer.from_data(obs[:8], act, rew=[1] * 8, done=ends, obs_next=obs[1:])
        >>> net = Net(state_shape=4, action_shape=2)
        >>> trainer = OfflineTrainer(
        ...     DQNPolicy(net, torch.optim.Adam(net.parameters())), buffer, test_collector=None,
        ...     max_epoch=2, update_per_epoch=5, episode_per_test=0, batch_size=4, verbose=False,
        ...     show_progress=False,
        ... )
        >>> [epoch for epoch, stats, result in trainer], trainer.gradient_step
        ([1, 2], 10)
    """

    policy: BasePolicy
    buffer: ReplayBuffer
    test_collector: Collector | None
    max_epoch: int
    update_per_epoch: int
    episode_per_test: int
    batch_size: int
    test_fn: Callable[[int, Any], Any] | None = None
    stop_fn: Callable[[float], bool] | None = None
    save_best_fn: Callable[[BasePolicy], Any] | None = None
    save_checkpoint_fn: CheckpointFn | None = None
    resume_from_log: bool = False
    reward_metric: RewardMetric | None = None
    logger: BaseLogger = field(default_factory=LazyLogger)
    verbose: bool = True
    show_progress: bool = True
    _: KW_ONLY
    held_out: ReplayBuffer | None = None
    value_fn: Callable[[BasePolicy], float] | None = None
    confirm_episodes: int = 0
    halt_fn: Callable[[], bool] | None = None
    checkpoints: Checkpoints | None = None
    overlap: bool = False

    def __post_init__(self) -> None:
        require_positive(update_per_epoch=self.update_per_epoch)
        require_not_negative(batch_size=self.batch_size)
        if not len(self.buffer) or (self.held_out is not None and not len(self.held_out)):
            raise UsageError("an offline trainer's buffers must hold some rows")
        if self.value_fn and self.test_collector:
            raise UsageError("value_fn chooses the best policy in place of tests: give only one")
        self.train_collector, self.step_per_epoch = None, self.update_per_epoch
        super().__post_init__()
        if self.overlap:
            self._refuse_own_steps(OfflineTrainer)
        self._helper: ThreadPoolExecutor | None = None
        self._prepared: list[Callable[[], dict[str, Any]]] = []
        self._undrawn = 0  # of this epoch's updates
        self._generator_before_drawing: Any = None

    @cached_property
    def _fingerprint(self) -> int:
        return checkpointing.fingerprint(self.buffer)

    def get_data_state(self) -> dict[str, Any]:
        """The rows never change, and so are not saved. Prepared batches will be drawn again."""
        generator = self.buffer.row_store.rng.bit_generator.state
        return {
            "length": len(self.buffer),
            "fingerprint": self._fingerprint,
            "generator": self._generator_before_drawing if self._prepared else generator,
            "priorities": self.buffer.row_store.priorities_state(),
        }

    def set_data_state(self, state: dict[str, Any]) -> None:
        if state["length"] != len(buffer := self.buffer):
            raise UsageError(f"it learned from {state['length']:,} rows, and not {len(buffer):,}")
        if state["fingerprint"] not in (None, self._fingerprint):
            raise UsageError("it learned from other rows. Give the same data, or a new folder.")
        buffer.row_store.rng.bit_generator.state = state["generator"]
        buffer.row_store.set_priorities_state(state["priorities"])

    def policy_update_fn(self, data: dict[str, Any], result: dict[str, Any] | None = None) -> None:
        self.gradient_step += 1
        self.log_update_data(data, self.policy.update(self.batch_size, self.buffer))

    def _step(self) -> int:
        updates, self._prepared = self._prepared, []
        prepare = self.policy.plan_ahead(self.buffer, len(updates)) if self._helper else None
        if self._helper and prepare:  # it prepares the next updates while these are made
            count = min(_UPDATES_PER_ROUND, self._undrawn)
            self._undrawn -= count
            self._generator_before_drawing = self.buffer.row_store.rng.bit_generator.state
            job = self._helper.submit(prepare, count, self.batch_size, awaited := Event())
            try:
                results = [update() for update in updates]
            finally:
                awaited.set()  # when drawing is slow, as from a file, this thread does more
                wait([job])
            self._prepared = job.result()
        elif not (results := [update() for update in updates]):
            self._undrawn -= 1
            super()._step()
        for losses in results:
            self._after_update(losses)
        self.env_step = self.gradient_step * self.batch_size
        return len(results) if self._helper and prepare else len(results) or 1

    @contextmanager
    def _epoch_scope(self) -> Iterator[None]:
        self._prepared, self._undrawn = [], self.step_per_epoch - (self._steps_in_epoch or 0)
        helps = self.overlap and self.policy.plan_ahead(self.buffer, 0) is not None
        with helper_thread() if helps else nullcontext() as self._helper:
            yield

    def _validate(self) -> dict[str, float]:
        if self.held_out is None and self.value_fn is None:
            return {}
        self.policy.eval()
        figures = {} if self.held_out is None else self._held_out_losses(self.held_out)
        shown = [f"held-out loss: {figures['held_out/loss']:.6f}"] if figures else []
        if self.value_fn:
            figures["estimated_value"] = value = float(self.value_fn(self.policy))
            self._keep_if_best({"rew": value, "rew_std": 0.0})
            shown += [
                f"estimated value: {value:.6g}, best: {self.best_reward:.6g} in #{self.best_epoch}"
            ]
        self.logger.write("held_out/gradient_step", self.gradient_step, figures)
        if self.verbose:
            print(f"Epoch #{self.epoch}: {', '.join(shown)}", flush=True)
        return figures

    def _held_out_losses(self, held_out: ReplayBuffer) -> dict[str, float]:
        rows = held_out.sample_indices(0)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _HELD_OUT_ROWS)).astype(int)]
        means: defaultdict[str, float] = defaultdict(float)
        for part in np.array_split(rows, -(-len(rows) // max(1, self.batch_size))):
            for key, loss in self.policy.held_out_losses(held_out, part).items():
                means[f"held_out/{key}"] += loss * len(part) / len(rows)
        return dict(means)


offline_trainer_iter = OfflineTrainer


def offline_trainer(*args: Any, **kwargs: Any) -> dict[str, Any]:
    """Run an `OfflineTrainer` with these arguments to its end, and return its result."""
    return OfflineTrainer(*args, **kwargs).run()
