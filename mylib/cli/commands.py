"""The `mylib` command's entry. Each command imports what it needs, so that --help is instant."""

import argparse
import re
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from mylib.cli import buffer_commands, run_commands, training_commands
from mylib.core.errors import MylibError, UnknownFlagError, UsageError, did_you_mean
from mylib.version import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> None:
    args = argparse.Namespace()
    try:
        args = _parse(sys.argv[1:] if argv is None else list(argv))
        from mylib.run.datasets import plain_notes

        with plain_notes():
            args.command(args)
    except UnknownFlagError as error:  # a script knows only its own flags
        known = [*error.known, *vars(args).get("own_flags", ())]
        sys.exit(f"error: {UnknownFlagError(error.flag, known)}")
    except MylibError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _parse(words: list[str]) -> argparse.Namespace:
    """A command that runs a script has its first word as `subject`, and the script's `flags`."""
    parser = _Parser("mylib", description="Train, tune, compare and ship agents.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for group in (training_commands, run_commands, buffer_commands):
        group.add_to(commands)
    if not words or words[0].startswith("-"):
        return parser.parse_args(words or ["--help"])
    name, *words = words
    if name not in commands.choices:
        hint = did_you_mean(name, commands.choices, "`mylib --help` lists them.")
        raise UsageError(f"There is no command {name!r}. {hint}")
    own = commands.choices[name]
    own.allow_abbrev = not own.get_default("passes_flags")  # --seed is not short for --seeds
    if own.get_default("passes_flags"):
        subject = words.pop(0) if words and not words[0].startswith("-") else None
        for_script = ["--help"] if name == "train" and subject and "--help" in words else []
        args, flags = own.parse_known_args([word for word in words if word not in for_script])
        args.subject, args.flags, args.own_flags = subject, flags + for_script, _flags_of(own)
        return args
    args, unknown = own.parse_known_args(words)
    if unknown and unknown[0].startswith("--"):
        raise UnknownFlagError(unknown[0].partition("=")[0], _flags_of(own))
    if unknown:
        own.error(f"there is no use for {unknown[0]}")
    return args


def _flags_of(parser: argparse.ArgumentParser) -> list[str]:
    return re.findall(r"^ +(?:-h, )?(--[\w-]+)", parser.format_help(), re.MULTILINE)
