"""One run of an example script, chosen by its algorithm's name."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

from mylib.core.errors import UsageError
from mylib.env.checking import check_env
from mylib.experiments.choosing import choose
from mylib.experiments.command import flags_for, modules_from
from mylib.run.exits import call_script
from mylib.run.settings.base import GymSettings, RunSettings


def train(
    algorithm: str | os.PathLike[str] | None = None, *, check: bool = True, **settings: Any
) -> dict[str, Any]:
    """Do what `mylib train` does, in this process. A mistake is raised as a `UsageError`.

    Like any run, it seeds the global generators of Python, NumPy and torch.

    Args:
        algorithm: a name from `mylib train --list`, or the path of a script of your own. With
            None, one is chosen from the task's spaces.
        check: first play the env at random for a moment, to find the usual mistakes in it.
        settings: the script's flags, as in `task="CartPole-v1", hidden_sizes=(64, 64)`.
            `env_kwargs` may be a dict.

    Returns:
        The content of the run's result.json, and its directory as `run_dir`.
    """
    flags = [word for name, value in settings.items() for word in flags_for(name, value)]
    try:
        with modules_from(Path()):
            command = choose(os.fspath(algorithm) if algorithm else None, flags)
            parsed = command.settings()
            if check:
                check_task(parsed)
            return call_script(command.run)
    except SystemExit as ending:
        if isinstance(ending.code, str):  # a number comes from a signal, which should end us too
            raise UsageError(ending.code) from None
        raise


def check_task(settings: RunSettings) -> None:
    """Refuse an env that has one of the usual mistakes. The library's own kinds have none."""
    if not (isinstance(settings, GymSettings) and settings.task) or settings.watch:
        return
    with closing(settings.make_env(disable_env_checker=True)) as env:  # which is less clear
        try:
            doubt = check_env(env, settings.max_test_steps)
        except UsageError as error:
            raise UsageError(f"{error}\nTo train on it as it is, add --no-check.") from None
    if doubt:
        print(doubt, flush=True)
