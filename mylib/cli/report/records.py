"""Finding run directories and reading them. One that cannot be used says why."""

import csv
import math
import os
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mylib.core.errors import UsageError
from mylib.run.outputs.curve import trailing_mean
from mylib.run.outputs.episodes import EPISODES_NAME, INFO
from mylib.run.settings.config_file import CONFIG_NAME, RESULT_NAME, learning_settings, read_json

TRAINING_WINDOW = 10  # episodes

_MOST_EPISODES_BYTES = 2**30
_OWN_METRICS = ("return", "length")
_EARLY_ENDINGS = {"goal": "it reached its goal", "time": "its time ran out"}


class Curve(NamedTuple):
    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray


class Metric(NamedTuple):
    """What runs are compared by. `better` is 1 if higher is, -1 if lower is, and 0 if unknown."""

    name: str
    better: int

    @classmethod
    def parse(cls, text: str) -> "Metric":
        name, _, way = text.rpartition(":")
        if way not in ("min", "max"):
            return cls(text.removeprefix(INFO), int(text == "return"))
        return cls(name.removeprefix(INFO), 1 if way == "max" else -1)

    @property
    def column(self) -> str:
        return self.name if self.name in _OWN_METRICS else INFO + self.name


RETURN = Metric("return", 1)


@dataclass
class Record:
    """A run. Its `status` is finished, stopped early, unfinished, damaged or left out.

    Its curves and its final reward are of `metric`, which is one of `metrics` if it counts.
    """

    directory: Path
    metric: Metric = RETURN
    metrics: list[str] = field(default_factory=list)
    status: str = "finished"
    note: str = ""
    task: str = ""
    algorithm: str = ""
    tag: str = ""
    seed: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # those that tell groups apart
    all_settings: dict[str, Any] = field(default_factory=dict)
    env_step: float = math.nan
    seconds: float = math.nan
    final_reward: float = math.nan
    curves: dict[str, Curve] = field(default_factory=dict)  # train and test, if it has them

    @property
    def counts(self) -> bool:
        return self.status in ("finished", "stopped early")


def find_runs(folders: Iterable[str]) -> Iterator[Path]:
    """In order of name, and each once, however the folders overlap."""
    seen = set()
    for folder in folders:
        if not Path(folder).is_dir():
            raise UsageError(f"There is no folder {folder}. Give a run, or a folder that has runs.")
        for parent, children, files in os.walk(folder):
            children.sort()
            is_run = EPISODES_NAME in files or {CONFIG_NAME, RESULT_NAME} <= set(files)
            if is_run and (real := Path(parent).resolve()) not in seen:
                seen.add(real)
                yield Path(parent)


def read_run(directory: Path, metric: Metric = RETURN) -> Record:
    record = Record(directory, metric)
    try:
        _read_config(record)
        _read_result(record)
        if record.counts:
            _read_curves(record)
    except UsageError as error:
        record.status, record.note = "damaged", str(error).replace(f"{directory}{os.sep}", "")
    return record


def _read_config(record: Record) -> None:
    config = read_json(file := record.directory / CONFIG_NAME)
    settings = _field(config, "settings", dict, file)
    record.algorithm = _field(config, "algorithm", str, file)
    record.seed = _field(settings, "seed", int, file)
    record.task = _field(settings, "task", str, file) or str(settings.get("load_buffer_name", ""))
    record.tag, record.all_settings = str(settings.get("tag") or ""), settings
    # A setting that is left unset does not part a run from those that predate it.
    record.settings = {
        name: value
        for name, value in learning_settings(config).items()
        if name not in ("seed", "task", "tag", "algo") and value not in (None, [])
    }


def _read_result(record: Record) -> None:
    if not (file := record.directory / RESULT_NAME).exists():
        record.status, record.note = "unfinished", "it is still running, or was killed"
        return
    result = read_json(file)
    record.env_step = _field(result, "env_step", int | float, file)
    record.seconds = _field(result, "seconds", int | float, file)
    info = result["final_info"] if isinstance(result.get("final_info"), dict) else {}
    finals, name = (
        (result, "final_reward") if record.metric.name == "return" else (info, record.metric.name)
    )
    if finals.get(name) is not None:
        record.final_reward = _field(finals, name, int | float, file)
    if (ending := _field(result, "ended_by", str, file)) in _EARLY_ENDINGS:
        record.status, record.note = "stopped early", _EARLY_ENDINGS[ending]
    elif ending != "epochs":
        record.status, record.note = "unfinished", f"{ending} {result.get('error', '')}".strip()


def _field(content: dict[str, Any], name: str, kind: Any, file: Path) -> Any:
    value: Any = content.get(name)
    if not isinstance(value, kind) or (isinstance(value, int | float) and not abs(value) < 1e300):
        raise UsageError(f"{file} has no usable {name}.")
    return value


def _read_curves(record: Record) -> None:
    file, columns = record.directory / EPISODES_NAME, ("env_step", "seconds", record.metric.column)
    numbers, line = {"train": array("d"), "test": array("d")}, 0
    try:
        if not file.is_file() or file.stat().st_size > _MOST_EPISODES_BYTES:
            raise UsageError(f"{file} is missing, or is over 1 GiB.")
        with file.open(newline="", encoding="utf-8-sig") as text:
            rows = csv.DictReader(text)
            header = list(rows.fieldnames or ())
            if missing := {"kind", "env_step", "seconds", "return"} - set(header):
                raise UsageError(f"{file} has no column {min(missing)}; commas must separate them.")
            logged = [name for name in header if name in _OWN_METRICS or name.startswith(INFO)]
            record.metrics = [name.removeprefix(INFO) for name in logged]
            if columns[-1] not in header:
                record.status, record.note = "left out", f"it did not log {record.metric.name}"
                return
            for row in rows:
                line, values = rows.line_num, list(row.values())
                if None in row or None in values:
                    raise ValueError("it has too few or too many values")
                is_unmeasured = columns[-1].startswith(INFO) and not row[columns[-1]]
                if any(values) and row["kind"] != "final" and not is_unmeasured:
                    numbers[row["kind"]].extend(float(row[name]) for name in columns)
    except (OSError, ValueError, KeyError, csv.Error) as error:
        if isinstance(error, UsageError):
            raise
        raise UsageError(f"Cannot read {file} near line {line}: {error!s:.100}") from None
    record.curves = {kind: _curve(kind, found, file) for kind, found in numbers.items() if found}


def _curve(kind: str, numbers: "array[float]", file: Path) -> Curve:
    """One point for each step: a test's mean, or the mean of the latest training episodes."""
    steps, seconds, returns = table = np.reshape(numbers, (-1, 3)).T
    if not np.isfinite(table).all() or (np.diff(steps) < 0).any():
        raise UsageError(f"{file} has numbers that are not finite, or steps out of order.")
    _, first, counts = np.unique(steps, return_index=True, return_counts=True)
    last = first + counts - 1
    if kind == "test":
        return Curve(steps[last], seconds[last], np.add.reduceat(returns, first) / counts)
    return Curve(steps[last], seconds[last], trailing_mean(returns, TRAINING_WINDOW)[last])
