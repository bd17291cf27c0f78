"""`Run`: everything around the training in a script."""

import math
import pprint
import random
import signal
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, closing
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
from mylib.run.config_file import FORMAT, RESULT_NAME, write_config, write_json
from mylib.run.continuing import RunState, check_can_go_on, open_checkpoints
from mylib.run.curve import draw_curve, draw_losses
from mylib.run.datasets import load_for
from mylib.run.directory import make_run_directory
from mylib.run.episodes import EPISODES_NAME, EpisodeLogger
from mylib.run.film import EnvFn, film, twin
from mylib.run.grids import MiniGridSettings
from mylib.run.logs import open_logger
from mylib.run.recording import Recording
from mylib.run.settings import OfflineSettings, RunSettings
from mylib.run.shipping.blueprint import Calls, recording
from mylib.run.shipping.manifest import AGENT_NAME, describe_policy, write_manifest
from mylib.run.visits import draw_visits
from mylib.run.weights import WEIGHTS_NAME, load_weights, save_weights
from mylib.trainer import Checkpoints, test_episode
from mylib.trainer.base import Trainer
from mylib.trainer.interrupts import Interrupts

_FINAL_EPISODES = 10  # at least
_SECONDS_TO_WRITE_OUTPUTS = 3.0
_UPDATES_PER_LINE = 100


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
        self._assembly = ExitStack()  # until `start`, how the policy is made is noted in `_calls`
        self._calls: Calls = {}
        self._interrupts = Interrupts()
        self._trainer: Trainer | None = None
        self._subject = settings.task
        self._checkpoints: Checkpoints | None = None
        self._state: RunState | None = None
        self._recording: Recording | None = None
        self._final: dict[str, Any] | None = None
        self._out_of_time = False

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
        self._calls = self._cleanup.enter_context(self._assembly).enter_context(recording())
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._cleanup:
            self._write_results(error)
        if isinstance(error, MylibError):
            sys.exit(f"error: {error}")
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
        buffer = load_for(settings.load_buffer_name, settings.lazy or None, wanted)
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
        self._assembly.close()
        if settings.resume_path and not self.resumes:
            load_weights(policy, settings.resume_path)
        if settings.compile:
            policy.compile_updates()
        where = f"{self._algorithm} on {self._subject}, seed {settings.seed}, {settings.device}"
        if settings.watch:
            print(f"Watching {where}; weights from {settings.resume_path}", flush=True)
            return
        self._description = describe_policy(policy, self._calls)
        parts = (self._subject, self._algorithm, settings.seed)
        checkpoints = self._checkpoints or self._lock(make_run_directory(settings.logdir, *parts))
        self.directory = folder = checkpoints.folder
        print(f"Training {where}; results go to {folder}", flush=True)
        describe = partial(write_config, folder, settings, self._algorithm)
        if not self.resumes:
            describe()
        name = "__".join(map(str, (*parts, folder.name)))
        logger = open_logger(folder, settings, name, self._cleanup)
        if settings.run_dir and not self.resumes:  # an earlier try may have logged its warm-up
            logger._continue()
        file = folder / EPISODES_NAME
        self._episodes = EpisodeLogger(logger, file, self._clock.total, append=self.resumes)
        self._cleanup.callback(self._episodes.close)
        self.logger = self._episodes  # type: ignore[assignment]
        self._state = RunState(folder, self._episodes, self._clock, describe)
        checkpoints._extras["run"] = self._state

    def save_best(self, policy: BasePolicy) -> None:
        """A trainer's `save_best_fn`."""
        save_weights(policy, self._file(WEIGHTS_NAME))

    def should_halt(self) -> bool:
        """A trainer's `halt_fn`: true after Ctrl-C, or when `--max-minutes` is nearly up."""
        if (minutes := self._settings.max_minutes) is not None:
            self._out_of_time = self._clock.here() + self._seconds_to_finish() >= 60 * minutes
        return self._out_of_time or self._interrupts.received is not None

    def pretrain(self, updates: Iterable[dict[str, float]]) -> None:
        """Go through updates that come before the trainer's, and log and show their losses.

        They end early once `--max-minutes` is nearly up.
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
            if self.should_halt():
                break

    def train(self, trainer: Trainer) -> None:
        """Run `trainer`, then evaluate the saved policy on episodes that did not choose it."""
        self._trainer, trainer.checkpoints = trainer, self._checkpoints
        if self.directory and not self.resumes:
            self._write_manifest(trainer)
        self._cleanup.enter_context(self._interrupts.deferred())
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
        load_weights(trainer.policy, self._file(WEIGHTS_NAME))
        count = max(_FINAL_EPISODES, self._settings.test_num)
        self._evaluate(collector, count)
        self._film(collector)
        if self._recording and not self._interrupts.received:
            self._recording.make(collector, lambda: bool(self._interrupts.received))

    def watch(self, collector: Collector) -> None:
        """Play `--test-num` episodes with the collector's policy as it is, or record a buffer."""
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
        check_can_go_on(checkpoints, self._settings)
        checkpoints._interrupts = self._interrupts
        self._checkpoints, self.resumes = checkpoints, checkpoints.resumes
        return checkpoints

    def _evaluate(self, collector: Collector, count: int) -> None:
        settings, policy = self._settings, collector.policy
        assert isinstance(policy, BasePolicy)
        policy.eval()
        if settings.render:
            window = DummyVectorEnv([lambda: self._env_fn(render_mode="human")])
            self.closes(window)
            window.seed(self.seeds("window", 1))
            player = twin(collector, window, collector.max_episode_steps)
            self._report(player.collect(n_episode=count, render=settings.render))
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
        epochs = trainer._history if trainer else []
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
        write_json(self._file(RESULT_NAME), self.result)
        if trainer is None:
            return
        self._write_manifest(trainer)  # an env's normaliser has moved
        if not tested:  # with nothing to choose by, the latest weights are the best guess
            self.save_best(trainer.policy)
        if final:
            self._episodes.note("final", final, trainer.env_step)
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
        write_manifest(self._file(AGENT_NAME), self._description, seen)

    def _ending(self, error: BaseException | None) -> str:
        trainer = self._trainer
        if isinstance(error, Exception):
            return "error"
        if error or self._interrupts.received:
            return "interrupt"
        reached = trainer and trainer.stop_fn and trainer.stop_fn(trainer.best_reward)
        if trainer and reached and max(1, trainer._tests_passed) >= trainer.stop_count:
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
