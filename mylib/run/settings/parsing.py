"""Reading a script's settings from the command line."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, TypeVar

from mylib.run.exits import exiting
from mylib.run.settings.base import RunSettings
from mylib.run.settings.roles import check_needs, check_ranges, flag
from mylib.run.settings.sources import Choices, Recipes, Sources

_Settings = TypeVar("_Settings", bound=RunSettings)
_Plain = TypeVar("_Plain")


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
        return settings


def run_script(
    cls: type[_Plain], main: Callable[[_Plain], None], argv: Sequence[str] | None = None
) -> None:
    """For a script with no `Run`: give `main` any dataclass, read from the command line.

    A user's mistake ends the process with its message in place of a traceback.
    """
    argv = sys.argv[1:] if argv is None else list(argv)
    with exiting(OSError):
        check_needs(settings := _read(cls, argv), _given(cls, argv))
        main(settings)


def _read(cls: type[_Plain], argv: list[str], **options: Any) -> _Plain:
    import tyro

    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="replace")  # a code page such as cp1252 has no ε
    settings: _Plain = tyro.cli(cls, args=argv, **options)
    check_ranges(settings)
    return settings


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
