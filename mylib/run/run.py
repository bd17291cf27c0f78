"""`Run`: everything around the training in a script."""

import errno
import pprint
import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from mylib.core.errors import MylibError, UsageError, WriteError
from mylib.core.rng import derive_seeds
from mylib.data import Collector, ReplayBuffer
from mylib.evaluation import ValueEstimator
from mylib.logger import BaseLogger, LazyLogger
from mylib.policy import BasePolicy
from mylib.run.datasets import Dataset
from mylib.run.directory import RunDirectory, make_run_directory, result_of
from mylib.run.exits import exiting, hand_back, is_called
from mylib.run.finishing import Finishing
from mylib.run.outputs.logs import logged_updates
from mylib.run.outputs.recording import Recording
from mylib.run.outputs.video import EnvFn
from mylib.run.process import Clock, repeatable
from mylib.run.saved_policy import LoadedStatistics
from mylib.run.settings.base import RunSettings
from mylib.trainer import OfflineTrainer
from mylib.trainer.base import Trainer
from mylib.trainer.interrupts import Interrupts

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Run:
    """Owns a script's seeding, directory, logger, signals, final evaluation and results.

    Use it in a `with` block. However the block ends, the run's outputs are written, and a user's
    mistake ends the process with its message in place of a traceback.

    Args:
        settings: the script's, as `parse_settings` gives them.
        algorithm: its name, for the run's directory and for reports.

    Attributes:
        directory: where results go, from `start` on. None when watching.
        logger: for the trainer, from `start` on.
        resumes: whether `train` will resume from a checkpoint, so that a warm-up can be skipped.
        result: the content of result.json, once the block has ended.
    """

    def __init__(self, settings: RunSettings, algorithm: str) -> None:
        self.directory: Path | None = None
        self.logger: BaseLogger = LazyLogger()
        self.result: dict[str, Any] = {}
        self.resumes = False
        self._settings, self._algorithm = settings, algorithm
        self._clock = Clock(in_main=type(settings).__module__ == "__main__" and not is_called())
        self._cleanup, self._interrupts = ExitStack(), Interrupts()
        self._finishing = Finishing(settings, self._interrupts)
        self._statistics = LoadedStatistics()
        self._files: RunDirectory | None = None
        self._trainer: Trainer | None = None
        self._dataset: Dataset | None = None
        self._envs: list[Any] = []
        self._engine = ""  # as it was last described
        self._out_of_time = self._pretraining_is_cut = False

    def __enter__(self) -> Self:
        settings = self._settings
        with exiting(), self._cleanup:
            if settings.run_dir and not settings.watch:
                self._lock(Path(settings.run_dir))
            settings.check_before_starting(self.resumes)
            self._cleanup.enter_context(repeatable(settings.seed, settings.threads))
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._interrupts.ends_at_once = False
        with exiting():
            try:
                with self._cleanup:
                    self._write_results(error)
            except Exception as failure:
                if (late := self._as_mistake(failure)) is None:
                    raise
                if error is not None:  # it must not hide what ended the run
                    print(f"error: {late}", file=sys.stderr, flush=True)
                error = error or late
            hand_back({**self.result, "run_dir": self.directory and str(self.directory)})
            if error is None:
                self._interrupts.end_program()
            elif mistake := self._as_mistake(error):
                raise mistake
            elif isinstance(error, KeyboardInterrupt):
                self._interrupts.end_program()
                raise error

    def seeds(self, purpose: str, count: int) -> list[int]:
        """Seeds for `count` envs, unrelated to those of any other purpose or run seed."""
        return derive_seeds(self._settings.seed, purpose, count)

    def closes(self, *envs: Any) -> None:
        """Close these when the run ends."""
        for env in envs:
            self._cleanup.enter_context(closing(env))
        self._envs += envs
        self._statistics.offer(self._envs)

    def records_buffer(
        self, path: str | None, steps: int, random_share: float = 0.0, **options: Any
    ) -> None:
        """Given a path, end the run by saving `steps` of the policy's play on the test envs.

        The path is checked now. The first `random_share` of the steps take random actions.
        `options` are those of `ReplayBuffer`.
        """
        self._finishing.recording = Recording(path, steps, random_share, options) if path else None

    def load_buffer(self, env: Any = None) -> tuple[ReplayBuffer, ReplayBuffer | None]:
        """The rows of `--load-buffer-name` to train on and, without an `env`, those held out.

        They are checked against `env`, a single one. Their `origin` always has both spaces.
        They are drawn uniformly, and continuous actions are scaled to run from -1 to 1.

        Without an `env`, `train` saves the policy with the best estimated value on the first part.
        The second plays no part in that choice, so `mylib evaluate` can judge by it.
        """
        self._dataset = dataset = self._settings.read_dataset(env)
        return dataset.without_time_limits()

    def start(self, policy: BasePolicy, env_fn: EnvFn) -> None:
        """Load `--resume-path` into `policy` and, unless watching, open the directory and logger.

        `env_fn(render_mode=...)` makes one test env, for `--render` and `--record`.
        """
        settings, self._finishing.env_fn = self._settings, env_fn
        if settings.resume_path and not self.resumes:
            self._statistics.load_with(policy, settings.resume_path, settings.watch)
            self._statistics.offer(self._envs)
        policy.use_engine(settings.engine)
        if settings.compile:
            policy.compile_updates()
        task, algorithm, seed = settings.describe_task(), self._algorithm, settings.seed
        where = f"{algorithm} on {task}, seed {seed}, {settings.device}"
        if settings.watch:
            print(f"Watching {where}; weights from {settings.resume_path}", flush=True)
            return
        files = self._files or self._lock(
            make_run_directory(settings.logdir, task, algorithm, seed)
        )
        self.directory, self._engine = files.path, policy.describe_engine()
        print(f"Training {where}; engine: {self._engine}; results go to {files.path}", flush=True)
        self.logger = files.open(policy, self._cleanup)  # type: ignore[assignment]
        # No checkpoint can hold half of a warm-up, and the same command will repeat it.
        self._interrupts.ends_at_once = True
        self._cleanup.enter_context(self._interrupts.deferred())

    def save_best(self, policy: BasePolicy) -> None:
        """A trainer's `save_best_fn`."""
        self._started().best.save(policy)

    def should_halt(self) -> bool:
        """A trainer's `halt_fn`: true after Ctrl-C, or when `--max-minutes` is nearly up."""
        self._interrupts.ends_at_once = False  # whoever asks will stop in good order
        return self._time_is_up() or self._interrupts.received is not None

    def pretrain(self, updates: Iterable[dict[str, float]]) -> None:
        """Go through updates that come before the trainer's, and log and show their losses.

        They end early once `--max-minutes` is nearly up. A checkpoint cannot hold half of them, so
        `train` then only tests, and the same command starts afresh, as it does after a signal.
        """
        for _ in logged_updates(updates, self.logger):
            self._interrupts.end_program()
            if self._time_is_up():
                self._pretraining_is_cut = True
                print("Pre-training is cut short. Allow it more --max-minutes.", flush=True)
                break

    def train(self, trainer: Trainer) -> None:
        """Run `trainer`, then evaluate the saved policy on episodes that did not choose it."""
        self._interrupts.ends_at_once = False
        files = self._started()
        self._trainer = files.best.trainer = trainer
        trainer.checkpoints = files.checkpoints
        if self._pretraining_is_cut and not self.resumes:
            trainer.checkpoints, trainer.max_epoch = None, 0
        self._statistics.require(trainer.train_collector)
        self._statistics.require(tests := trainer.test_collector)
        self._measure_info(trainer.train_collector, tests)
        if not self.resumes:
            files.best.describe()
        if self._dataset:
            files.note_episodes(self._dataset)
            self._choose_by_value(trainer, self._dataset)
        for _ in trainer:
            self._report_engine(trainer.policy)
            if trainer.best_epoch < 0 and tests is None:
                self.save_best(trainer.policy)
        pprint.pprint(trainer.run())
        if tests is None:
            return
        if trainer.test_fn:
            trainer.test_fn(trainer.epoch, trainer.env_step)
        for step in self._finishing.after_training(files.best.load):
            step(tests)

    def watch(self, collector: Collector) -> None:
        """Play `--test-num` episodes with the collector's policy as it is, or record a buffer."""
        self._statistics.require(collector)
        self._measure_info(collector)
        for step in self._finishing.when_watching():
            step(collector)

    def _lock(self, path: Path) -> RunDirectory:
        self._files = files = RunDirectory(path, self._settings, self._algorithm, self._clock)
        self._cleanup.enter_context(files.checkpoints)
        files.check_can_resume()
        files.checkpoints.interrupts, self.resumes = self._interrupts, files.checkpoints.resumes
        return files

    def _started(self) -> RunDirectory:
        if self._files is None or self.directory is None:
            raise RuntimeError("this run has no directory: call start first, and not with --watch")
        return self._files

    def _choose_by_value(self, trainer: Trainer, dataset: Dataset) -> None:
        if not isinstance(trainer, OfflineTrainer) or trainer.test_collector or trainer.value_fn:
            return
        try:
            trainer.value_fn = ValueEstimator(
                dataset.train, asdict(self._settings).get("gamma", 0.99)
            )
            trainer.save_best_fn = trainer.save_best_fn or self.save_best
        except UsageError as cause:
            print(f"The last weights will be saved, as no value can be estimated: {cause}.")

    def _measure_info(self, *collectors: object) -> None:
        for collector in filter(None, collectors) if self._settings.info_measures() else ():
            if not isinstance(collector, Collector):
                raise UsageError("--log-info needs envs that are played in this process.")
            collector.measure_info(self._settings.info_measures())

    def _report_engine(self, policy: BasePolicy) -> None:
        """Whether the kernels can take a run's batches is known only once it has drawn one."""
        was_training = policy.training
        if (engine := policy.train().describe_engine()) != self._engine:
            print(f"The engine is now {engine}.", flush=True)
        self._engine = engine
        policy.train(was_training)

    def _time_is_up(self) -> bool:
        if (minutes := self._settings.max_minutes) is not None:
            game_length = self._started().episodes.recent_length.get()
            needed = self._finishing.seconds_needed(self._trainer, game_length)
            self._out_of_time = self._clock.here() + needed >= 60 * minutes
        return self._out_of_time

    def _write_results(self, error: BaseException | None) -> None:
        trainer, games = self._trainer, self._finishing.games
        if isinstance(error, Exception):
            ending = {"ended_by": "error", "error": str(error)}
        elif error or self._interrupts.received:
            ending = {"ended_by": "interrupt"}
        elif trainer and trainer.reached_goal():
            ending = {"ended_by": "goal"}
        else:
            ending = {"ended_by": "time" if self._out_of_time else "epochs"}
        self.result = result_of(trainer, games, ending, self._clock.total())
        self.result |= {"final_info": self._finishing.info} if self._finishing.info else {}
        if self._files:
            self._files.write_results(self.result, trainer, games)

    def _as_mistake(self, error: BaseException) -> MylibError | None:
        """What to show in place of a traceback, if the error is no fault of the code."""
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            where = error.filename or self.directory or self._settings.logdir
            return WriteError(
                f"Cannot write to {where}: {error.strerror}. Make room, and run it again."
            )
        return error if isinstance(error, MylibError) else None
