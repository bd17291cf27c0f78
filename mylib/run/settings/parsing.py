"""Reading a script's settings from the command line."""

import argparse
import io
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from contextvars import ContextVar
from dataclasses import fields
from itertools import takewhile
from typing import Any, TypeVar

from mylib.core.errors import UnknownFlagError, UsageError
from mylib.run.exits import call_script, exiting
from mylib.run.settings.base import RunSettings
from mylib.run.settings.roles import check_needs, check_ranges, flag
from mylib.run.settings.sources import Choices, Recipes, Sources

_Settings = TypeVar("_Settings", bound=RunSettings)
_Plain = TypeVar("_Plain")
_stops_after_parsing = ContextVar("stops_after_parsing", default=False)


class _Parsed(BaseException):
    """Carries the settings out of a script, past any `except Exception` in it."""


def parse_settings(
    cls: type[_Settings],
    recipes: Recipes | None = None,
    presets: Recipes | None = None,
    argv: Sequence[str] | None = None,
    *,
    algos: Recipes | None = None,
) -> _Settings:
    """Read `cls` from the command line, or exit with the reason.

    A setting without a flag comes from `--config`, the config.json in `--run-dir`, `--preset`, the
    config.json beside `--resume-path`, the task's recipe, or the defaults of `cls`. A flag that
    would have no effect is refused, unless it only repeats the value in such a file.

    Args:
        argv: the words to read in place of the command line's.
        recipes: for each task that has been tuned, the settings that differ from the defaults.
        presets: the same, by the name that `--preset` takes.
        algos: the same, by the name that `--algo` takes. They go on top of a recipe or preset,
            and under any that is keyed by a pair such as `(task, algo)`.
    """
    argv = sys.argv[1:] if argv is None else list(argv)
    with exiting():
        given = _given(cls, argv)
        sources = Sources(cls, recipes or {}, presets or {}, algos or {}, _choices(argv), given)
        defaults, saved = sources.defaults()
        settings = _read(cls, argv, default=cls(**defaults))
        # The command that trained a run also resumes it, and watches it.
        new = [name for name in given if (name, getattr(settings, name)) not in saved.items()]
        check_needs(settings, new)
        object.__setattr__(settings, "given", frozenset(new))
    if _stops_after_parsing.get():
        raise _Parsed(settings)
    return settings


def settings_of(script: Callable[[], object]) -> RunSettings | None:
    """Call `script` only as far as its `parse_settings`, if it has one. Mistakes are raised."""
    token = _stops_after_parsing.set(True)
    try:
        call_script(script)
    except _Parsed as parsed:
        return parsed.args[0]
    finally:
        _stops_after_parsing.reset(token)
    return None


def run_script(
    cls: type[_Plain], main: Callable[[_Plain], None], argv: Sequence[str] | None = None
) -> None:
    """For a script with no `Run`: give `main` any dataclass, read from the command line.

    A user's mistake ends the process with its message in place of a traceback.

    Args:
        cls: the dataclass.
        argv: the words to read in place of the command line's.
    """
    argv = sys.argv[1:] if argv is None else list(argv)
    with exiting(OSError):
        check_needs(settings := _read(cls, argv), _given(cls, argv))
        main(settings)


def _read(cls: type[_Plain], argv: list[str], **options: Any) -> _Plain:
    import tyro

    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="replace")  # a code page such as cp1252 has no ε
    _require_known_flags(cls, argv)
    try:
        with redirect_stderr(complaint := io.StringIO()):
            settings: _Plain = tyro.cli(cls, args=argv, **options)
    except SystemExit as ending:
        if not ending.code:  # after --help
            raise
        raise UsageError(_first_paragraph(complaint.getvalue())) from None
    check_ranges(settings)
    return settings


def _require_known_flags(cls: Any, argv: Sequence[str]) -> None:
    known = ["--help", *(flag(field.name) for field in fields(cls))]
    known += [flag(f"no_{field.name}") for field in fields(cls) if isinstance(field.default, bool)]
    for word in (word.partition("=")[0] for word in argv):
        # A dot leads into a nested dataclass, and tyro has flags of its own.
        if re.fullmatch(r"--(?!tyro-)[\w-]+", word) and word.replace("_", "-") not in known:
            raise UnknownFlagError(word, known)


def _first_paragraph(panel: str) -> str:
    """Of the box in which tyro explains a mistake."""
    _, *lines = re.sub(r"\x1b\[[\d;]*m", "", panel).strip().splitlines() or [""]
    text = takewhile(lambda line: line.strip("─╰╯-+"), (line.strip("│| ") for line in lines))
    return " ".join(text) or "The flags cannot be read; --help lists them."


def _given(cls: Any, argv: Sequence[str]) -> list[str]:
    """The names of the settings that have a flag in `argv`, in any of tyro's spellings."""
    words = {word.partition("=")[0].replace("_", "-") for word in argv}
    names = (field.name for field in fields(cls))
    return [name for name in names if words & {flag(name), flag(f"no_{name}")}]


def _choices(argv: Sequence[str]) -> Choices:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in Choices._fields:
        parser.add_argument(*{flag(name), f"--{name}"}, dest=name, nargs="?")
    found = vars(parser.parse_known_args(argv)[0])
    return Choices(**{name: None if text == "None" else text for name, text in found.items()})
