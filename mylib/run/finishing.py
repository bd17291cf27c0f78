"""The steps in which a run's policy plays once training is over, or in place of training."""

from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from mylib.core.rng import derive_seeds
from mylib.data import Collector
from mylib.env import DummyVectorEnv
from mylib.policy import BasePolicy
from mylib.run.outputs.episodes import mean_measures
from mylib.run.outputs.recording import Recording
from mylib.run.outputs.video import EnvFn, film, twin
from mylib.run.settings.base import RunSettings, Step
from mylib.trainer import test_episode
from mylib.trainer.base import Trainer
from mylib.trainer.interrupts import Interrupts

_FINAL_EPISODES = 10  # at least
_SECONDS_TO_WRITE_OUTPUTS = 3.0


@dataclass
class Finishing:
    """Each step takes the collector that tests."""

    settings: RunSettings
    interrupts: Interrupts
    env_fn: EnvFn | None = None
    recording: Recording | None = None
    games: dict[str, Any] | None = None  # those of the final evaluation
    info: dict[str, float] = field(default_factory=dict)  # their mean of each measure

    def after_training(self, load_best: Step) -> list[Step]:
        # The script's own see the last weights: where no test scores, the best are the untrained.
        own = self.settings.finishing_steps()
        evaluate = partial(self._evaluate, count=max(_FINAL_EPISODES, self.settings.test_num))
        return [*own, load_best, evaluate, self._video, self._record]

    def when_watching(self) -> list[Step]:
        play: Step = partial(self._evaluate, count=self.settings.test_num)
        play = self._record if self.recording else play
        return [play, self._video, *self.settings.finishing_steps()]

    def seconds_needed(self, trainer: Trainer | None, game_length: float) -> float:
        """An estimate for the last test and the final evaluation, from the pace so far."""
        collectors = (trainer.test_collector, trainer.train_collector) if trainer else ()
        paces = [c.collect_time / c.collect_step for c in collectors if c and c.collect_step]
        test_num = self.settings.test_num
        steps = (test_num + max(_FINAL_EPISODES, test_num)) * game_length
        return steps * (paces[0] if paces else 0) + _SECONDS_TO_WRITE_OUTPUTS

    def _evaluate(self, tests: Collector, count: int) -> None:
        settings, env_fn = self.settings, self.env_fn
        assert isinstance(tests.policy, BasePolicy)
        tests.policy.eval()
        if not settings.render:
            return self._report(test_episode(tests.policy, tests, None, 0, count))
        assert env_fn is not None
        with closing(DummyVectorEnv([lambda: env_fn(render_mode="human")])) as window:
            window.seed(derive_seeds(settings.seed, "window", 1))
            player = twin(tests, window, tests.max_episode_steps)
            player.measure_info(settings.info_measures())
            self._report(player.play_games(count, render=settings.render))

    def _video(self, tests: Collector) -> None:
        if (settings := self.settings).record:
            assert self.env_fn is not None
            (seed,) = derive_seeds(settings.seed, "film", 1)
            film(tests, self.env_fn, seed, settings.record, settings.record_steps)
            print(f"Recorded a video of an episode to {settings.record}", flush=True)

    def _record(self, tests: Collector) -> None:
        if self.recording and not self.interrupts.received:
            assert isinstance(tests.policy, BasePolicy)
            tests.policy.eval()
            games = self.recording.make(tests, lambda: bool(self.interrupts.received))
            if self.games is None and games["n/ep"]:
                self._report(games)

    def _report(self, games: dict[str, Any]) -> None:
        self.games = games
        print(f"Mean reward (over {games['n/ep']} episodes): {games['rew']}", flush=True)
        names = [one.name for one in self.settings.info_measures()]
        self.info = mean_measures(names, games.get("game_info", np.zeros((0, 0))))
        for name, mean in self.info.items():
            print(f"Mean {name}: {mean:g}", flush=True)
