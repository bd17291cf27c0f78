"""A run's config.json: its resolved settings, and the versions that it ran on."""

import contextlib
import difflib
import json
import platform
from dataclasses import asdict, fields
from importlib import metadata
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from mylib.core.errors import UsageError
from mylib.core.files import atomic_path
from mylib.run.examples import script_name
from mylib.run.settings.base import RunSettings
from mylib.run.settings.roles import Role, former_values, role_of
from mylib.version import __version__

CONFIG_NAME = "config.json"
RESULT_NAME = "result.json"
FORMAT = 1  # of the run directory

_PACKAGES = ("torch", "numpy", "gymnasium", "ale-py")
# What "incidental" would hold in a config.json from before that field was written.
_FORMERLY_UNLISTED = (
    *("preset", "config", "logdir", "run_dir", "logger", "wandb_project", "resume_id", "device"),
    *("checkpoint_seconds", "always_save_buffer", "snapshot_epochs", "early_stop", "max_minutes"),
    *("watch", "render", "record", "record_steps", "visits", "save_buffer_name", "ray_address"),
    *("compile", "threads", "env_threads", "lazy", "epoch", "stop_reward", "stop_count"),
    *("test_from_reward", "confirm_episodes", "shown_episodes", "random_share", "log_interval"),
    "buffer_from_rl_unplugged",
)


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(content, indent=2, default=str) + "\n", encoding="utf-8")


def write_config(directory: Path, settings: RunSettings, algorithm: str) -> None:
    versions = {"mylib": __version__, "python": platform.python_version()}
    versions |= {package: metadata.version(package) for package in _PACKAGES}
    write_json(
        directory / CONFIG_NAME,
        {
            "format": FORMAT,
            "algorithm": algorithm,
            "script": script_name(type(settings)),
            "settings": asdict(settings),
            "incidental": [
                field.name
                for field in fields(settings)
                if role_of(type(settings), field.name) is not Role.LEARNING
            ],
            "versions": versions,
        },
    )


def learning_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Of the content of a config.json, the settings that shaped the learning."""
    settings, listed = config["settings"], config.get("incidental")
    incidental = set(map(str, listed) if isinstance(listed, list) else _FORMERLY_UNLISTED)
    if listed is None and "load_buffer_name" in settings:  # offline, it changes only the speed
        incidental.add("overlap")
    if settings.get("lr_decay") or settings.get("clip_decay"):  # these schedules span the epochs
        incidental.discard("epoch")
    return {name: value for name, value in settings.items() if name not in incidental}


def learning_changes(saved: dict[str, Any], settings: RunSettings) -> dict[str, tuple[Any, Any]]:
    """The saved and the new value of each setting that shapes the learning, where they differ.

    A setting that is newer than the saved ones counts as having had its former value or default.
    """
    cls = type(settings)
    both = [asdict(cls()) | former_values(cls), asdict(settings)]
    defaults, now = json.loads(json.dumps(both, default=str))
    before = defaults | saved
    return {
        name: (before[name], value)
        for name, value in now.items()
        if before[name] != value and role_of(cls, name) is Role.LEARNING
    }


def read_json(path: Path, most_mib: int = 1, newest: int = FORMAT) -> dict[str, Any]:
    """One of a run's JSON files, if it has a format that this version knows."""
    try:
        if path.stat().st_size > most_mib * 2**20:
            raise ValueError(f"it is larger than {most_mib} MiB")
        content = json.loads(path.read_bytes(), object_pairs_hook=_unique_keys)
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path} as a run's file: {error}") from error
    if not isinstance(content, dict):
        raise UsageError(f"{path} is not a run's file: it has no named fields.")
    if content.get("format", FORMAT) not in range(1, newest + 1):
        raise UsageError(f"{path} has format {content['format']!r}; upgrade mylib to read it.")
    return content


def saved_settings(path: Path) -> dict[str, Any]:
    """The settings in a config.json, as its run used them."""
    config = read_json(path)
    if not isinstance(settings := config.get("settings"), dict):
        raise UsageError(f'{path} is not a run\'s config.json: it has no "settings".')
    if "incidental" not in config and settings.get("norm_obs") and _skipped_norm_obs(path.parent):
        settings["norm_obs"] = False
    return settings


def _skipped_norm_obs(folder: Path) -> bool:
    """The first release's PPO script saved `norm_obs` as on, and applied it only to vectors."""
    try:
        manifest = read_json(folder / "agent.json", most_mib=64)
    except UsageError:  # there is none from that release
        return False
    match manifest:
        case {"preprocessing": {"norm_obs": _}}:
            return False
        case {"policy": [*_, {"with": {"norm_obs": False}}]}:
            return True
    return False


def read_settings(path: Path, cls: type[RunSettings]) -> dict[str, Any]:
    """The settings in a config.json, or in the one in a run directory, checked against `cls`."""
    path = path / CONFIG_NAME if path.is_dir() else path
    types = get_type_hints(cls)
    # A run writes every setting that it knows. What a person leaves out has its default.
    settings = former_values(cls) if "versions" in read_json(path) else {}
    for name, value in saved_settings(path).items():
        if name not in types:
            near = difflib.get_close_matches(name.lower(), types, n=1, cutoff=0.85)
            hint = f"Did you mean {near[0]!r}?" if near else "Was it written by another script?"
            raise UsageError(f"{path} has the setting {name!r}, which this script lacks. {hint}")
        try:
            settings[name] = _as_type(value, types[name])
        except (TypeError, OverflowError) as error:
            raise UsageError(f"In {path}, {name} is {value!r:.80}: {error}.") from None
    return settings


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content and content[key] != value:
            raise ValueError(f"{key!r} is given twice, with different values")
        content[key] = value
    return content


def _as_type(value: Any, kind: Any) -> Any:
    """A JSON value as the annotated type, or a TypeError that names what was wanted."""
    origin, options = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        for option in options[1:]:
            with contextlib.suppress(TypeError):
                return _as_type(value, option)
        return _as_type(value, options[0])
    if origin is Literal and value not in options:
        raise TypeError(f"expected one of {options}")
    if origin in (tuple, list):
        if not isinstance(value, list):
            raise TypeError("expected a list")
        kinds = options if origin is tuple and ... not in options else options[:1] * len(value)
        if len(kinds) != len(value):
            raise TypeError(f"expected a list of {len(kinds)}")
        return origin(map(_as_type, value, kinds))
    if kind in (int, float) and type(value) in (int, float) and (kind is float or value % 1 == 0):
        return kind(value)
    if kind in (type(None), bool, int, float, str) and type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}")
    return value
