"""The values that a search may try for each setting."""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NamedTuple

from mylib.core.errors import UsageError, did_you_mean
from mylib.experiments.command import Command, flags_for_text, named_values, split_values
from mylib.run.settings.base import RunSettings
from mylib.run.settings.roles import search_of, unmet_need

_SCALES = ("log", "linear", "int")


class Choices(NamedTuple):
    values: list[str]

    def draw(self, trial: Any, name: str) -> str:
        return trial.suggest_categorical(name, self.values)

    def extremes(self) -> list[str]:
        return self.values


class Interval(NamedTuple):
    low: float
    high: float
    is_log: bool
    is_whole: bool

    def draw(self, trial: Any, name: str) -> str:
        if self.is_whole:
            return str(trial.suggest_int(name, int(self.low), int(self.high), log=self.is_log))
        drawn = trial.suggest_float(name, self.low, self.high, log=self.is_log)
        # Three digits of what varies are enough, and are what a person would type.
        scale = drawn if self.is_log else self.high - self.low
        return str(min(self.high, max(self.low, round(drawn, 2 - math.floor(math.log10(scale))))))

    def extremes(self) -> list[str]:
        return [str(int(end) if self.is_whole else end) for end in (self.low, self.high)]


Range = Choices | Interval


def range_texts(settings: RunSettings, searched: Sequence[str]) -> dict[str, str]:
    """The script's own, but for settings that a flag fixes, and then those of `--search`."""
    names = [one.name for one in fields(settings) if one.name not in settings.given]
    own = {
        name: search_of(type(settings), name) for name in names if not unmet_need(settings, name)
    }
    texts = {name: text for name, text in own.items() if text}
    texts |= dict(named_values(settings, text, "--search") for text in searched)
    if not texts:
        raise UsageError("There is nothing to search. Add, say, --search lr=log:1e-4:1e-2.")
    return texts


def parse_ranges(
    command: Command, settings: RunSettings, texts: dict[str, str]
) -> dict[str, Range]:
    """The script reads each end and choice, so a value that it would refuse is refused now."""
    ranges = {name: _parsed(name, text, getattr(settings, name)) for name, text in texts.items()}
    for place in range(max(len(one.extremes()) for one in ranges.values())):
        point = {name: one.extremes()[place % len(one.extremes())] for name, one in ranges.items()}
        at_point(command, settings, point).settings()
    return ranges


def at_point(command: Command, settings: RunSettings, point: dict[str, str]) -> Command:
    flags = (flags_for_text(settings, name, text) for name, text in point.items())
    return command.plus(*(word for words in flags for word in words))


def _parsed(name: str, text: str, current: object) -> Range:
    """From `log:LOW:HIGH`, `LOW:HIGH`, `int:LOW:HIGH` or `A,B,C`."""
    if ":" not in text or isinstance(current, str | tuple):
        return Choices(split_values(text))
    *scales, first, second = text.split(":")
    scale = ":".join(scales) or "linear"
    try:
        low, high = float(first), float(second)
    except ValueError:
        low = high = math.nan
    is_whole = scale == "int" or type(current) is int
    if scale not in _SCALES or not -math.inf < low < high < math.inf:
        hint = did_you_mean(scale, _SCALES) if scale not in _SCALES else ""
        raise UsageError(
            f"Write the range of {name} as log:LOW:HIGH, LOW:HIGH or A,B,C, with LOW below HIGH, "
            f"and not {text!r}. {hint}".strip()
        )
    if (scale == "log" and low <= 0) or (is_whole and (low % 1 or high % 1)):
        raise UsageError(f"The range {text} of {name} needs {'whole ' * is_whole}numbers above 0.")
    return Interval(low, high, scale == "log", is_whole)
