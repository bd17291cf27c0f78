"""A training script with its flags, which can be read or run in this process."""

import json
import os
import re
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mylib.core.errors import UsageError, did_you_mean
from mylib.run.examples import EXAMPLES
from mylib.run.settings.base import RunSettings
from mylib.run.settings.parsing import settings_of
from mylib.run.settings.roles import flag

_BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class Command:
    """`script` is a path within the examples, or an absolute one."""

    script: str
    flags: tuple[str, ...] = ()

    def plus(self, *flags: str) -> "Command":
        """Of a flag that is repeated, the last counts."""
        return Command(self.script, (*self.flags, *flags))

    def run(self) -> None:
        """As `python SCRIPT FLAGS` would."""
        file, arguments = EXAMPLES / self.script, sys.argv
        # An env may be registered as "__main__:Name" by the caller, whom the script stands in for.
        callers = {"__getattr__": partial(getattr, sys.modules["__main__"])}
        sys.argv = [str(file), *self.flags]
        try:
            with modules_from(file.parent if Path(self.script).is_absolute() else None):
                runpy.run_path(str(file), callers, "__main__")
        finally:
            sys.argv = arguments

    def settings(self) -> RunSettings:
        """What the script would read from these flags. Nothing is trained."""
        # One that never stops for us would be run to its end.
        can_stop = b"parse_settings" in (EXAMPLES / self.script).read_bytes()
        if not can_stop or (settings := settings_of(self.run)) is None:
            raise UsageError(
                f"{self.script} does not call parse_settings. `mylib new` gives a script that does."
            )
        return settings


@contextmanager
def modules_from(folder: Path | None) -> Iterator[None]:
    """Within the block, modules in `folder` can be imported."""
    added = [str(folder.resolve())] if folder else []
    sys.path[:0] = added
    try:
        yield
    finally:
        for entry in added:
            sys.path.remove(entry)


def flags_for(name: str, value: Any) -> list[str]:
    """The flag that gives a setting this Python value."""
    if isinstance(value, bool | np.bool_):
        return [flag(name if value else f"no_{name}")]
    if isinstance(value, tuple | list):
        return [flag(name), *map(str, value)]
    text = json.dumps(value, default=_plain) if isinstance(value, dict) else value
    return [f"{flag(name)}={text}"]


def flags_for_text(settings: RunSettings, name: str, text: str) -> list[str]:
    """The same for a value as it is typed in a grid: true, 0.1, or 64x64 for several numbers."""
    if isinstance(current := getattr(settings, name), bool):
        if text.lower() not in _BOOLEANS:
            raise UsageError(f"{name} is true or false, and not {text!r}.")
        return flags_for(name, _BOOLEANS[text.lower()])
    if isinstance(current, tuple):
        return flags_for(name, re.split(r"(?<=\d)x(?=\d)|\s+(?![^(]*\))", text) if text else [])
    return flags_for(name, text)


def named_values(settings: RunSettings, text: str, option: str) -> tuple[str, str]:
    """The two sides of an `option`'s `NAME=VALUES`, where the first is one of the settings."""
    name, _, values = text.partition("=")
    if not values.strip():
        raise UsageError(f"{option} takes NAME=VALUES, as in lr=3e-4,1e-3, and not {text!r}.")
    names = [field.name for field in fields(settings)]
    if (name := name.strip(" -").replace("-", "_")) not in names:
        hint = did_you_mean(name, names, "The script's --help lists them.")
        raise UsageError(f"{option} names no setting {name!r}. {hint}")
    return name, values


def split_values(text: str) -> list[str]:
    """At each comma that is not within brackets, which JSON's and a wrapper's are."""
    values, depth = [""], 0
    for char in text:
        depth += (char in "([{") - (char in ")]}")
        if char == "," and not depth:
            values.append("")
        else:
            values[-1] += char
    return list(dict.fromkeys(filter(None, map(str.strip, values))))


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, np.ndarray | np.generic):
        raise UsageError(f"A setting is saved as JSON, which cannot hold {value!r:.60}.")
    return value.tolist()
