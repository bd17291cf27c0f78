"""Playing a run's best policy, through the script that trained it."""

from collections.abc import Sequence
from pathlib import Path

from mylib.core.errors import UsageError
from mylib.experiments.choosing import own_script, script_of
from mylib.experiments.command import Command, flags_for, modules_from
from mylib.run.settings.config_file import CONFIG_NAME, read_json


def watch(run: Path, script: str | None, flags: Sequence[str]) -> None:
    if not (run / CONFIG_NAME).is_file():
        raise UsageError(f"{run} has no {CONFIG_NAME} to make its env from. Use load_agent.")
    # A run's files may come from anyone, so its config.json must not name a module among them.
    with modules_from(None if Path.cwd().is_relative_to(run.resolve()) else Path()):
        name = (
            str(own_script(script))
            if script
            else script_of(read_json(run / CONFIG_NAME), " as --script")
        )
        Command(name, ("--watch", *flags_for("resume_path", run), *flags)).run()
