"""`Run`: everything around the training in a script."""

import errno
import math
import pprint
import random
import signal
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
import torch

from mylib.core.errors import MylibError, UsageError
from mylib.core.resources import reuse_freed_memory, usable_cores
from mylib.core.rng import derive_seeds
from mylib.core.statistics import MovAvg
from mylib.data import Collector, Origin, ReplayBuffer, hold_out
from mylib.env import DummyVectorEnv
from mylib.logger import BaseLogger, LazyLogger
from mylib.policy import BasePolicy
from mylib.run.checks import check_before_starting
from mylib.run.clock import Clock
from mylib.run.continuing import RunState, check_can_go_on, open_checkpoints
from mylib.run.datasets import load_for
from mylib.run.directory import make_run_directory
from mylib.run.outputs.curve import draw_curve, draw_losses
from mylib.run.outputs.episodes import EPISODES_NAME, EpisodeLogger
from mylib.run.outputs.logs import open_logger
from mylib.run.outputs.recording import Recording
from mylib.run.outputs.video import EnvFn, film, twin
from mylib.run.outputs.visits import draw_visits
from mylib.run.settings.base import OfflineSettings, RunSettings
from mylib.run.settings.config_file import FORMAT, RESULT_NAME, write_config, write_json
from mylib.run.settings.grids import MiniGridSettings
from mylib.run.shipping.manifest import (
    AGENT_NAME,
    describe_noise,
    describe_policy,
    load_as_tested,
    write_manifest,
)
from mylib.run.shipping.normalizer import describe_normalizer, normalizer_of, restore_normalizer
from mylib.run.weights import WEIGHTS_NAME, load_weights, save_weights
from mylib.trainer import Checkpoints, test_episode
from mylib.trainer.base import Trainer
from mylib.trainer.interrupts import Interrupts

_FINAL_EPISODES = 10  # at least
_SECONDS_TO_WRITE_OUTPUTS = 3.0
_UPDATES_PER_LINE = 100
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Run:
    """Owns a script's seeding, directory, logger, signals, final evaluation and results.

    Use it in a `with` block. However the block ends, the run's outputs are written, and a user's
    mistake ends the process with its message in place of a traceback.

    Attributes:
        directory: where results go, from `start` on. None when watching.
        logger: for the trainer, from `start` on.
        resumes: whether `train` will go on from a checkpoint, so that a warm-up can be skipped.
        result: the content of result.json, once the block has ended.
    """

    def __init__(self, settings: RunSettings, algorithm: str) -> None:
        self.directory: Path | None = None
        self.logger: BaseLogger = LazyLogger()
        self.result: dict[str, Any] = {}
        self.resumes = False
        self._settings, self._algorithm = settings, algorithm
        self._clock = Clock(settings)
        self._cleanup = ExitStack()
        self._interrupts = Interrupts()
        self._trainer: Trainer | None = None
        self._subject = settings.task
        self._checkpoints: Checkpoints | None = None
        self._state: RunState | None = None
        self._recording: Recording | None = None
        self._final: dict[str, Any] | None = None
        self._out_of_time = False
        self._envs: list[Any] = []
        self._loaded_normalizer: dict[str, Any] | None = None  # that of --resume-path
        self._restored: list[object] = []  # the envs' statistics that it has been put into
        self._test_noise = describe_noise(None)

    def __enter__(self) -> Self:
        settings = self._settings
        try:
            if settings.run_dir and not settings.watch:
                self._lock(Path(settings.run_dir))
            check_before_starting(settings, self.resumes)
        except MylibError as error:
            self._cleanup.close()
            sys.exit(f"error: {error}")
        reuse_freed_memory()
        random.seed(settings.seed)
        np.random.seed(settings.seed)
        torch.manual_seed(settings.seed)
        self._cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(settings.threads or min(torch.get_num_threads(), usable_cores()))
        self._cleanup.enter_context(_repeatable_convolutions())
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        late = None
        try:
            with self._cleanup:
                self._write_results(error)
        except (MylibError, OSError) as failure:
            if not self._message_for(late := failure):
                raise
        if message := self._message_for(error or late):
            sys.exit(f"error: {message}")
        if late:  # it must not hide what ended the run
            print(f"error: {self._message_for(late)}", file=sys.stderr, flush=True)
        interrupted = isinstance(error, KeyboardInterrupt)
        if interrupted or (self._interrupts.received and error is None):
            sys.exit(128 + (self._interrupts.received or signal.SIGINT))

    def seeds(self, purpose: str, count: int) -> list[int]:
        """Seeds for `count` envs, unrelated to those of any other purpose or run seed."""
        return derive_seeds(self._settings.seed, purpose, count)

    def closes(self, *envs: Any) -> None:
        """Close these when the run ends."""
        for env in envs:
            self._cleanup.enter_context(closing(env))
        self._envs += envs
        self._restore_normalizers()

    def records_buffer(
        self, path: str | None, steps: int, random_share: float = 0.0, **options: Any
    ) -> None:
        """Given a path, end the run by saving `steps` of the policy's play on the test envs.

        The path is checked now. The first `random_share` of the steps take random actions.
        `options` are those of `ReplayBuffer`.
        """
        self._recording = Recording(path, steps, random_share, options) if path else None

    def load_buffer(self, env: Any = None) -> tuple[ReplayBuffer, ReplayBuffer | None]:
        """The rows of `--load-buffer-name` to train on and, without an `env`, those held out.

        They are checked against `env`, a single one. Their `origin` always has both spaces.
        They are drawn uniformly, and continuous actions are scaled to run from -1 to 1.
        """
        settings, wanted = self._settings, Origin()
        assert isinstance(settings, OfflineSettings)
        if env is not None:
            wanted = Origin(settings.task, env.observation_space, env.action_space)
        buffer = load_for(
            settings.load_buffer_name,
            settings.lazy or None,
            wanted,
            settings.action_units,
            settings.action_bounds,
        )
        self._subject = self._subject or Path(settings.load_buffer_name).resolve().stem
        if env is not None or not settings.held_out:
            return buffer, None
        try:
            return hold_out(buffer, settings.held_out)
        except UsageError as error:
            raise UsageError(f"{error}. Use --held-out 0 to train on every row.") from None

    def start(self, policy: BasePolicy, env_fn: EnvFn) -> None:
        """Load `--resume-path` into `policy` and, unless watching, open the directory and logger.

        `env_fn(render_mode=...)` makes one test env, for `--render` and `--record`.
        """
        settings, self._env_fn = self._settings, env_fn
        if settings.resume_path and not self.resumes:
            self._loaded_normalizer = load_as_tested(policy, settings.resume_path, settings.watch)
            self._restore_normalizers()
        policy.use_engine(settings.engine)
        if settings.compile:
            policy.compile_updates()
        where = f"{self._algorithm} on {self._subject}, seed {settings.seed}, {settings.device}"
        if settings.watch:
            print(f"Watching {where}; weights from {settings.resume_path}", flush=True)
            return
        self._description = describe_policy(policy)
        parts = (self._subject, self._algorithm, settings.seed)
        checkpoints = self._checkpoints or self._lock(make_run_directory(settings.logdir, *parts))
        self.directory = folder = checkpoints.folder
        print(
            f"Training {where}; engine: {policy.describe_engine()}; results go to {folder}",
            flush=True,
        )
        describe = partial(write_config, folder, settings, self._algorithm)
        if not self.resumes:
            describe()
        name = "__".join(map(str, (*parts, folder.name)))
        logger = open_logger(folder, settings, name, self._cleanup)
        if settings.run_dir and not self.resumes:  # an earlier try may have logged its warm-up
            logger.skip_logged_steps()
        file = folder / EPISODES_NAME
        self._episodes = EpisodeLogger(logger, file, self._clock.total, append=self.resumes)
        self._cleanup.callback(self._episodes.close)
        self.logger = self._episodes  # type: ignore[assignment]
        self._state = RunState(folder, self._episodes, self._clock, describe)
        checkpoints.extras["run"] = self._state
        self._cleanup.enter_context(self._interrupts.deferred())

    def save_best(self, policy: BasePolicy) -> None:
        """A trainer's `save_best_fn`."""
        self._save_weights(policy, self._file(WEIGHTS_NAME))
        if self._trainer and self._trainer.test_collector and not policy.training:
            self._note_test(self._trainer)

    def should_halt(self) -> bool:
        """A trainer's `halt_fn`: true after Ctrl-C, or when `--max-minutes` is nearly up."""
        if (minutes := self._settings.max_minutes) is not None:
            self._out_of_time = self._clock.here() + self._seconds_to_finish() >= 60 * minutes
        return self._out_of_time or self._interrupts.received is not None

    def pretrain(self, updates: Iterable[dict[str, float]]) -> None:
        """Go through updates that come before the trainer's, and log and show their losses.

        They end early once `--max-minutes` is nearly up. A checkpoint cannot hold half of them, so
        SIGTERM waits for their end, and Ctrl-C leaves the run to start afresh.
        """
        averages: defaultdict[str, MovAvg] = defaultdict(lambda: MovAvg(_UPDATES_PER_LINE))
        for step, losses in enumerate(updates, 1):
            is_new = not losses.keys() <= averages.keys()
            means = {key: averages[key].add(value) for key, value in losses.items()}
            self.logger.write(
                "pretrain/step", step, {f"pretrain/{k}": v for k, v in losses.items()}
            )
            if is_new or step % _UPDATES_PER_LINE == 0:
                shown = ", ".join(f"{key}={mean:.3g}" for key, mean in means.items())
                print(f"Pre-training update {step:,}: {shown}", flush=True)
            if self._interrupts.received == signal.SIGINT:
                raise KeyboardInterrupt
            if self.should_halt() and self._out_of_time:
                break

    def train(self, trainer: Trainer) -> None:
        """Run `trainer`, then evaluate the saved policy on episodes that did not choose it."""
        self._trainer, trainer.checkpoints = trainer, self._checkpoints
        for collector in (trainer.train_collector, trainer.test_collector):
            if isinstance(collector, Collector):
                self._show_loaded_normalizer(collector)
        if self.directory and not self.resumes:
            self._write_manifest(trainer)
        for _ in trainer:
            if trainer.test_collector is None:
                self.save_best(trainer.policy)
        pprint.pprint(trainer.run())
        if (collector := trainer.test_collector) is None:
            return
        if trainer.test_fn:
            trainer.test_fn(trainer.epoch, trainer.env_step)
        # Of the last weights: where no test scores, the best ones are the untrained ones.
        self._map_visits(collector)
        if not self._file(WEIGHTS_NAME).exists():  # the trainer was given no save_best_fn
            self.save_best(trainer.policy)
        if normalizer := load_weights(trainer.policy, self._file(WEIGHTS_NAME)):
            restore_normalizer(collector.env, normalizer, self._file(WEIGHTS_NAME))
            collector.reset_env()  # its first observations went through the last statistics
        self._note_test(trainer)
        count = max(_FINAL_EPISODES, self._settings.test_num)
        self._evaluate(collector, count)
        self._film(collector)
        if self._recording and not self._interrupts.received:
            self._recording.make(collector, lambda: bool(self._interrupts.received))

    def watch(self, collector: Collector) -> None:
        """Play `--test-num` episodes with the collector's policy as it is, or record a buffer."""
        self._show_loaded_normalizer(collector)
        if self._recording:
            assert isinstance(collector.policy, BasePolicy)
            collector.policy.eval()
            if (games := self._recording.make(collector, lambda: False))["n/ep"]:
                self._report(games)
        else:
            self._evaluate(collector, self._settings.test_num)
        self._film(collector)
        self._map_visits(collector)

    def _lock(self, folder: Path) -> Checkpoints:
        checkpoints = self._cleanup.enter_context(open_checkpoints(folder, self._settings))
        check_can_go_on(checkpoints, self._settings, self._algorithm)
        checkpoints.save_weights = self._save_weights
        checkpoints.interrupts = self._interrupts
        self._checkpoints, self.resumes = checkpoints, checkpoints.resumes
        return checkpoints

    def _restore_normalizers(self) -> None:
        """As early as the envs are known, so that a warm-up already sees what the weights saw."""
        for envs in self._envs if self._loaded_normalizer else ():
            if normalizer_of(envs) is not None:
                self._restore_normalizer(envs)

    def _restore_normalizer(self, envs: Any) -> None:
        normalizer, path = normalizer_of(envs), self._settings.resume_path
        assert self._loaded_normalizer and path
        if normalizer is None or normalizer.obs_rms not in self._restored:
            restore_normalizer(envs, self._loaded_normalizer, path)
        assert normalizer is not None
        self._restored.append(normalizer.obs_rms)

    def _show_loaded_normalizer(self, collector: Collector) -> None:
        if self._loaded_normalizer:
            self._restore_normalizer(collector.env)
            collector.reset_env()

    def _save_weights(self, policy: BasePolicy, path: Path) -> None:
        trainer = self._trainer
        player = (trainer.test_collector or trainer.train_collector) if trainer else None
        envs = player.env if isinstance(player, Collector) else None
        save_weights(policy, path, describe_normalizer(envs))

    def _note_test(self, trainer: Trainer) -> None:
        """Tell agent.json how tests act. The policy must have been made ready for one."""
        self._test_noise = describe_noise(trainer.test_collector)
        self._write_manifest(trainer)

    def _message_for(self, error: BaseException | None) -> str | None:
        """What to say in place of a traceback, if the error is no fault of the code."""
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            where = error.filename or self.directory or self._settings.logdir
            return f"Cannot write to {where}: {error.strerror}. Make room, and run it again."
        return str(error) if isinstance(error, MylibError) else None

    def _evaluate(self, collector: Collector, count: int) -> None:
        settings, policy = self._settings, collector.policy
        assert isinstance(policy, BasePolicy)
        policy.eval()
        if settings.render:
            window = DummyVectorEnv([lambda: self._env_fn(render_mode="human")])
            self.closes(window)
            window.seed(self.seeds("window", 1))
            player = twin(collector, window, collector.max_episode_steps)
            self._report(player.play_games(count, render=settings.render))
        else:
            self._report(test_episode(policy, collector, None, 0, count))

    def _report(self, games: dict[str, Any]) -> None:
        self._final = games
        print(f"Mean reward (over {games['n/ep']} episodes): {games['rew']}", flush=True)

    def _film(self, collector: Collector) -> None:
        if (settings := self._settings).record:
            (seed,) = self.seeds("film", 1)
            film(collector, self._env_fn, seed, settings.record, settings.record_steps)
            print(f"Filmed an episode to {settings.record}", flush=True)

    def _map_visits(self, collector: Collector) -> None:
        if isinstance(settings := self._settings, MiniGridSettings) and settings.visits:
            draw_visits(collector, settings, *self.seeds("visits", 1))
            print(f"Drew the visited cells to {settings.visits}", flush=True)

    def _write_results(self, error: BaseException | None) -> None:
        trainer, final = self._trainer, self._final
        tested = trainer is not None and math.isfinite(trainer.best_reward)
        epochs = trainer.history if trainer else []
        latest = {key: value for stats in epochs for key, value in stats.items()}
        self.result = {
            "format": FORMAT,
            "ended_by": self._ending(error),
            "best_reward": trainer.best_reward if trainer and tested else None,
            "last_reward": latest.get("test_reward"),
            "held_out_loss": latest.get("held_out/loss"),
            "final_reward": final and final["rew"],
            "final_reward_std": final and final["rew_std"],
            "final_episodes": final["n/ep"] if final else 0,
            "epoch": trainer.epoch if trainer else 0,
            "env_step": trainer.env_step if trainer else 0,
            "gradient_step": trainer.gradient_step if trainer else 0,
            "seconds": round(self._clock.total(), 1),
            **({"error": str(error)} if isinstance(error, Exception) else {}),
        }
        if self._state is None or (self.resumes and not self._state.is_restored):
            return
        with ExitStack() as outputs:  # last to first, and each even if another cannot be written
            if trainer is not None:
                outputs.callback(self._draw, trainer, epochs)
            if trainer is not None and not self._file(AGENT_NAME).exists():
                outputs.callback(self._write_manifest, trainer)
            outputs.callback(write_json, self._file(RESULT_NAME), self.result)
            if trainer is not None and not tested:  # the latest weights are then the best guess
                outputs.callback(self._save_weights, trainer.policy, self._file(WEIGHTS_NAME))

    def _draw(self, trainer: Trainer, epochs: list[dict[str, Any]]) -> None:
        if self._final:
            self._episodes.note("final", self._final, trainer.env_step)
        title = f"{self._algorithm} on {self._subject}, seed {self._settings.seed}"
        if trainer.train_collector or trainer.test_collector:
            unit = "environment steps" if trainer.train_collector else "rows trained on"
            draw_curve(self._file(EPISODES_NAME), self._file("curve.png"), title, unit)
        else:
            draw_losses(epochs, self._file("curve.png"), title)
        self.result["seconds"] = round(self._clock.total(), 1)
        write_json(self._file(RESULT_NAME), self.result)

    def _write_manifest(self, trainer: Trainer) -> None:
        source: Any = trainer.test_collector or trainer.train_collector or trainer
        seen = source if isinstance(source, Collector) else source.buffer.origin
        write_manifest(self._file(AGENT_NAME), self._description, self._test_noise, seen)

    def _ending(self, error: BaseException | None) -> str:
        trainer = self._trainer
        if isinstance(error, Exception):
            return "error"
        if error or self._interrupts.received:
            return "interrupt"
        if trainer and trainer.reached_goal():
            return "goal"
        return "time" if self._out_of_time else "epochs"

    def _seconds_to_finish(self) -> float:
        """An estimate for the last test and the final evaluation, from the games seen so far."""
        trainer, test_num = self._trainer, self._settings.test_num
        collectors = (trainer.test_collector, trainer.train_collector) if trainer else ()
        paces = [c.collect_time / c.collect_step for c in collectors if c and c.collect_step]
        steps = (test_num + max(_FINAL_EPISODES, test_num)) * self._episodes.recent_length.get()
        return steps * (paces[0] if paces else 0) + _SECONDS_TO_WRITE_OUTPUTS

    def _file(self, name: str) -> Path:
        if self.directory is None:
            raise RuntimeError("this run has no directory: call start first, and not with --watch")
        return self.directory / name


@contextmanager
def _repeatable_convolutions() -> Iterator[None]:
    """cuDNN otherwise picks algorithms by timing them, and some add in an order that varies."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before
