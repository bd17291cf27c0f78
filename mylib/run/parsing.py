"""Settings from the command line, on top of a recipe, a preset or an earlier run."""

import argparse
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from mylib.core.errors import MylibError, UsageError
from mylib.data.files.loading import is_pickle
from mylib.run.config_file import CONFIG_NAME, read_settings
from mylib.run.settings import RunSettings, check_ranges
from mylib.run.weights import weights_file

_Settings = TypeVar("_Settings", bound=RunSettings)
_Plain = TypeVar("_Plain")
Recipes = Mapping[Any, Any]  # each value maps the names of settings to their values

# These belong to one machine or one call, so they are never taken from a file.
_NOT_REPEATED = {
    *("config", "device", "logdir", "run_dir", "logger", "resume_id"),
    *("record", "render", "save_buffer_name", "visits", "watch", "ray_address"),
}
_NOT_RESUMED = {*_NOT_REPEATED, "max_minutes", "resume_path"}
_NOT_CONTINUED = {"config", "max_minutes", "render", "run_dir", "ray_address"}


def parse_settings(
    cls: type[_Settings],
    recipes: Recipes | None = None,
    presets: Recipes | None = None,
    argv: Sequence[str] | None = None,
    *,
    algos: Recipes | None = None,
) -> _Settings:
    """Read `cls` from the command line, or exit with the reason.

    A flag overrides the first of these that applies: the config.json in `--run-dir`, `--config`,
    `--preset`, the one beside `--resume-path`, the task's recipe, and the defaults of `cls`.

    Args:
        recipes: for each task that has been tuned, the settings that differ from the defaults.
        presets: the same, by the name that `--preset` takes.
        algos: the same, by the name that `--algo` takes. They go on top of a recipe or preset,
            and under any that is keyed by a pair such as `(task, algo)`.
    """
    import tyro

    argv = sys.argv[1:] if argv is None else list(argv)
    try:
        defaults = _defaults(cls, recipes or {}, presets or {}, algos or {}, _first_look(argv))
        settings = tyro.cli(cls, args=argv, default=cls(**defaults))
        check_ranges(settings)
        return settings
    except MylibError as error:
        sys.exit(f"error: {error}")


def run_script(
    cls: type[_Plain], main: Callable[[_Plain], None], argv: Sequence[str] | None = None
) -> None:
    """For a script with no `Run`: give `main` any dataclass, read from the command line.

    A user's mistake ends the process with its message in place of a traceback.
    """
    import tyro

    try:
        check_ranges(settings := tyro.cli(cls, args=argv))
        main(settings)
    except (MylibError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _first_look(argv: Sequence[str]) -> argparse.Namespace:
    """The flags that decide what the defaults of the others are."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--task", "--algo", "--preset", "--config"):
        parser.add_argument(flag, nargs="?")
    parser.add_argument("--resume-path", "--resume_path", nargs="?")
    parser.add_argument("--run-dir", "--run_dir", nargs="?")
    return parser.parse_known_args(argv)[0]


def _defaults(
    cls: type[RunSettings],
    recipes: Recipes,
    presets: Recipes,
    algos: Recipes,
    given: argparse.Namespace,
) -> dict[str, Any]:
    def layered(table: Recipes, name: str) -> dict[str, Any]:
        algo = given.algo or getattr(cls, "algo", None)
        return {**table.get(name, {}), **algos.get(algo, {}), **table.get((name, algo), {})}

    if given.preset is not None and given.preset not in presets:
        names = ", ".join(name for name in presets if isinstance(name, str))
        raise UsageError(f"Unknown preset {given.preset!r}. Choose from: {names}.")
    if given.config and given.preset:
        raise UsageError("--config and --preset each set every default; give only one.")
    if given.run_dir and (own := Path(given.run_dir, CONFIG_NAME)).is_file():
        return _without(read_settings(own, cls), _NOT_CONTINUED)
    if given.config:
        return _without(read_settings(Path(given.config), cls), _NOT_REPEATED)
    if given.preset:
        return layered(presets, given.preset)
    if given.resume_path:
        beside = weights_file(given.resume_path).with_name(CONFIG_NAME)
        if beside.exists():
            return _without(read_settings(beside, cls), _NOT_RESUMED)
    return layered(recipes, given.task or cls.task)


def _without(settings: dict[str, Any], names: set[str]) -> dict[str, Any]:
    kept = {name: value for name, value in settings.items() if name not in names}
    if is_pickle(kept.get("load_buffer_name") or ""):  # it can run code, so the user must name it
        kept["load_buffer_name"] = ""
    return kept
