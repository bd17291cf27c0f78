"""From an algorithm's name, or none, and some flags to the command that trains it."""

import argparse
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from gymnasium import spaces

from mylib.core.errors import UsageError
from mylib.data.files.loading import is_pickle, open_buffer
from mylib.experiments.catalogue import ATARI, ENTRIES, GYMNASIUM, Entry, entry_for, kind_of
from mylib.experiments.command import Command, flags_for
from mylib.run.settings.base import GymSettings
from mylib.run.settings.config_file import CONFIG_NAME, read_json
from mylib.run.settings.roles import flag

_DECIDING = ("task", "algo", "load_buffer_name", "run_dir", "config", "resume_path")


def choose(algorithm: str | None, flags: Sequence[str]) -> Command:
    """`algorithm` may be the path of a script. If there is none, the choice is printed."""
    if algorithm and algorithm.lower().endswith(".py"):
        return Command(str(own_script(algorithm)), tuple(flags))
    given = _deciding(flags)
    if algorithm and given["algo"] not in (None, algorithm.lower()):
        raise UsageError(f"{algorithm} and --algo {given['algo']} are two algorithms. Give one.")
    config, algorithm = _earlier_config(given), algorithm or given["algo"]
    saved = _saved(config)
    known = {name: given[name] or saved.get(name) for name in _DECIDING}
    if "algorithm" in config and not algorithm and known["task"] == saved.get("task"):
        return Command(script_of(config), tuple(flags))
    origin = None if known["task"] else _origin(known["load_buffer_name"])
    kind = kind_of(str(known["task"])) if known["task"] else _kind_of_rows(origin)
    if not (algorithm := algorithm or known["algo"]):
        algorithm, reason = _pick(known, kind, flags)
        print(f"Chose {algorithm}, as {reason}. `mylib train --list` has the others.", flush=True)
    return _command(entry_for(str(algorithm), kind), flags)


def own_script(path: str) -> Path:
    if not Path(path).is_file():
        raise UsageError(f"There is no script {path}. `mylib new ALGO` makes one.")
    return Path(path).resolve()


def script_of(config: dict[str, Any], how: str = "") -> str:
    """The example that wrote a config.json. A script of the user's is run only if they name it."""
    if (name := config.get("script")) is None:  # it is from before scripts were recorded
        algorithm, task = str(config.get("algorithm")), _saved(config).get("task")
        is_recurrent = "agent" in _saved(config)
        family = algorithm.partition("-")[0]  # the rest is a bonus or a size
        family = "recurrent-dqn" if is_recurrent and family != "lwm" else family
        return entry_for(family, kind_of(str(task)) if task else None).script
    if name not in [entry.script for entry in ENTRIES]:
        raise UsageError(f"That run was trained by {name!r:.80}. Give that script's path{how}.")
    return name


def _saved(config: dict[str, Any]) -> dict[str, Any]:
    return settings if isinstance(settings := config.get("settings"), dict) else {}


def _command(entry: Entry, flags: Sequence[str]) -> Command:
    return Command(entry.script, (*(flags_for(*entry.choice) if entry.choice else ()), *flags))


def _deciding(flags: Sequence[str]) -> dict[str, Any]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in _DECIDING:
        parser.add_argument(*{flag(name), f"--{name}"}, dest=name, nargs="?")
    found = vars(parser.parse_known_args(flags)[0])
    return {name: None if text == "None" else text for name, text in found.items()}


def _earlier_config(given: dict[str, Any]) -> dict[str, Any]:
    """Of the run that the flags resume, repeat or start from."""
    for name in ("run_dir", "config", "resume_path"):
        if given[name]:
            path = Path(given[name])
            beside = path if name == "config" else path.parent / CONFIG_NAME
            file = path / CONFIG_NAME if path.is_dir() or name == "run_dir" else beside
            if file.is_file() or name == "config":
                return read_json(file)
    return {}


def _origin(file: Any) -> Any:
    """A pickle is left for the script, which opens it only if a flag names it."""
    return (
        open_buffer(file).origin if isinstance(file, str) and file and not is_pickle(file) else None
    )


def _kind_of_rows(origin: Any) -> str | None:
    """Their env need not be installed."""
    task = (origin.task if origin else None) or ""
    return kind_of(task) if task.startswith("ALE/") or "NoFrameskip" in task else None


def _pick(known: dict[str, Any], kind: str | None, flags: Sequence[str]) -> tuple[str, str]:
    if known["load_buffer_name"] and kind == ATARI:
        return "cql", "it learns Atari from a file"
    if known["load_buffer_name"]:
        return "iql", "it learns from a file"
    if kind is None:
        raise UsageError("Say what to train on, as in: mylib train --task CartPole-v1")
    if kind != GYMNASIUM:
        return next(one.algorithm for one in ENTRIES if one.tasks == kind), f"the task is {kind}"
    with closing(_env_settings(flags, str(known["task"])).make_env()) as env:
        actions = env.action_space
    if isinstance(actions, spaces.Box) and actions.is_bounded():
        return "sac", "the actions are continuous"
    return "ppo", f"the actions are from {actions}"


def _env_settings(flags: Sequence[str], task: str) -> GymSettings:
    """The flags that make the env, of any algorithm's."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--env-kwargs", "--env_kwargs", nargs="?", default="{}", const="{}")
    parser.add_argument("--wrappers", nargs="*", default=())
    found = parser.parse_known_args(flags)[0]
    return GymSettings(task=task, env_kwargs=found.env_kwargs, wrappers=tuple(found.wrappers))
