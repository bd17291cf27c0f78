"""A run's episodes.csv: one line for each game played."""

import csv
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mylib.core import MovAvg
from mylib.core.errors import require_keys
from mylib.core.files import writing
from mylib.logger import BaseLogger

EPISODES_NAME = "episodes.csv"
INFO = "info/"  # before the name of a column that measures `info`
_UPDATES_PER_MEAN = 1000


class EpisodeLogger:
    """Stands in for `logger`, and also writes down every episode that it is told of."""

    def __init__(
        self,
        logger: BaseLogger,
        path: Path,
        seconds: Callable[[], float],
        append: bool = False,
        measures: Sequence[str] = (),
    ) -> None:
        self._logger, self._measures = logger, [INFO + name for name in measures]
        self._seconds, self._path = seconds, path
        with writing(path):
            self._file = path.open(
                "a" if append else "w", newline="", encoding="utf-8", buffering=1
            )
            self._csv = csv.writer(self._file, lineterminator="\n")
            if not self._file.tell():
                self._csv.writerow(
                    ["kind", "env_step", "seconds", "return", "length", *self._measures]
                )
            self._bytes = self._file.tell()  # up to the end of the last whole line
        self.recent_length = MovAvg(10)
        self._last_hundred = {"rews": MovAvg(100), "lens": MovAvg(100)}
        self._trained_games, self._next_mean = 0, _UPDATES_PER_MEAN

    def __getattr__(self, name: str) -> Any:
        return getattr(self._logger, name)

    def log_train_data(self, collect_result: dict[str, Any], step: int) -> None:
        self.note("train", collect_result, step)
        self._logger.log_train_data(collect_result, step)
        if collect_result["n/ep"]:
            self._trained_games += collect_result["n/ep"]
            for key, average in self._last_hundred.items():
                average.add(collect_result[key])

    def log_test_data(self, collect_result: dict[str, Any], step: int) -> None:
        self.note("test", collect_result, step)
        self._logger.log_test_data(collect_result, step)

    def log_update_data(self, update_result: dict[str, Any], step: int) -> None:
        self._logger.log_update_data(update_result, step)
        if step >= self._next_mean and self._trained_games:
            self._next_mean = (step // _UPDATES_PER_MEAN + 1) * _UPDATES_PER_MEAN
            rewards, lengths = (average.get() for average in self._last_hundred.values())
            means = {"update/reward_100": rewards, "update/length_100": lengths}
            self._logger.write("update/gradient_step", step, means)

    def note(self, kind: str, collect_result: dict[str, Any], step: int) -> None:
        if not len(lengths := collect_result["lens"]):
            return
        measured = self._measured(collect_result)
        for reward, length, row in zip(collect_result["rews"], lengths, measured.tolist()):
            line = [kind, step, f"{self._seconds():.1f}", float(reward), int(length)]
            line += ["" if math.isnan(value) else value for value in row]
            with writing(self._path):
                self._bytes += self._csv.writerow(line)
            self.recent_length.add(length)
        if kind != "final" and (means := mean_measures(self._measures, measured)):
            self._logger.write(
                f"{kind}/env_step", step, {f"{kind}/{k}": v for k, v in means.items()}
            )

    def position(self) -> dict[str, Any]:
        """What `rewind` needs."""
        averages = [one.get_state() for one in (self.recent_length, *self._last_hundred.values())]
        counts = [self._trained_games, self._next_mean]
        return {"bytes": self._bytes, "averages": averages, "counts": counts}

    def rewind(self, position: dict[str, Any]) -> None:
        """Forget the episodes since then."""
        require_keys(position, ("bytes", "averages", "counts"), "the place in episodes.csv")
        self._bytes = self._file.seek(self._file.truncate(min(position["bytes"], self._bytes)))
        self._trained_games, self._next_mean = position["counts"]
        averages = (self.recent_length, *self._last_hundred.values())
        for average, state in zip(averages, position["averages"]):
            average.set_state(state)

    def close(self) -> None:
        with suppress(OSError):  # each line is flushed, so `note` has reported it
            self._file.close()

    def _measured(self, collect_result: dict[str, Any]) -> np.ndarray:
        if "game_info" in collect_result:
            return collect_result["game_info"]
        return np.full((len(collect_result["lens"]), len(self._measures)), np.nan)


def mean_measures(names: Sequence[str], table: np.ndarray) -> dict[str, float]:
    """The mean of each column of `table` [games, names], over the games that have a number."""
    known = {name: column[np.isfinite(column)] for name, column in zip(names, table.T)}
    return {name: float(column.mean()) for name, column in known.items() if len(column)}


def read_tests(path: Path) -> list[list[float]]:
    """The returns of each test in an episodes.csv, which may be being written or cut short."""
    tests = defaultdict(list)
    with suppress(OSError, ValueError), path.open(encoding="utf-8") as file:
        for kind, step, _, reward, _, *_ in csv.reader(file):
            if kind == "test":
                tests[step].append(float(reward))
    return list(tests.values())


def best_test_mean(path: Path) -> tuple[float, float]:
    """The mean return of the best test in an episodes.csv, and its deviation."""
    scores = [(float(np.mean(games)), float(np.std(games))) for games in read_tests(path)]
    return max([(-math.inf, 0.0), *scores])
