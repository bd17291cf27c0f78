"""Reading flat files in the style of D4RL, which hold one dataset for each field."""

from typing import Any

import h5py
import numpy as np

from mylib.data import tree
from mylib.data.formats import guards
from mylib.data.formats.column import FileColumn, is_readable
from mylib.data.formats.contents import Contents, check_lengths, check_rings
from mylib.data.formats.foreign import read_flags, read_numbers, vet

_REQUIRED = ("observations", "actions", "rewards", "terminals")
_OPTIONAL = ("timeouts", "next_observations")


def recognizes(file: h5py.File) -> bool:
    return guards.has_entries(file, "observations")


def read(file: h5py.File) -> Contents:
    entries = guards.outline(file)
    names = [*_REQUIRED, *(name for name in _OPTIONAL if name in entries)]
    given = {name: tree.map_leaves(FileColumn, entries[name]) for name in names}
    rew = read_numbers(given["rewards"], "rewards").astype(float)
    if not (count := len(rew)):
        raise ValueError("it has no rows")
    check_lengths(given, count)
    rings = {"cursor": np.zeros(1, int), "length": np.array([count]), "beheaded": np.zeros(1, bool)}
    check_rings(count, rings["cursor"], rings["length"])

    assumptions: list[str] = []
    terminated = read_flags(given["terminals"], "terminals")
    truncated = np.zeros(count, bool)
    if "timeouts" in given:
        truncated = read_flags(given["timeouts"], "timeouts")
    else:
        assumptions.append("it has no timeouts, so every terminal counts as a true end")
    fields = {"obs": given["observations"], "act": _actions(given["actions"]), "rew": rew}
    if "next_observations" in given:
        fields["obs_next"] = given["next_observations"]
    fields |= {"terminated": terminated, "truncated": truncated, "done": terminated | truncated}
    if isinstance(entries.get("infos"), dict) and (info := _infos(entries["infos"], count)):
        fields["info"] = info
    contents = Contents(
        is_vector=False,
        options={"stack_num": 1, "ignore_obs_next": "obs_next" not in fields},
        capacity=count,
        rings=rings,
        columns=fields,
        file_rows=np.arange(count),
        assumptions=assumptions,
    )
    return vet(contents)


def _actions(column: Any) -> Any:
    is_discrete = not isinstance(column, dict) and column.dtype.kind in "iu"
    return read_numbers(column, "actions") if is_discrete else column


def _infos(datasets: dict[str, Any], count: int) -> dict[str, Any]:
    """Those that have a value for each row."""
    info: dict[str, Any] = {}
    for key, entry in datasets.items():
        if isinstance(entry, dict):
            info[key] = _infos(entry, count)
        elif is_readable(entry) and len(entry) == count:
            info[key] = FileColumn(entry)
    return info
