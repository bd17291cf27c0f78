"""The figures that `mylib inspect` gives for a buffer."""

import json
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.data import ReplayBuffer, tree
from mylib.data.store import columns
from mylib.data.store.episodes import find_episodes
from mylib.data.tables.schema import Schema

_MAX_ACTIONS_LISTED = 32


@dataclass
class Field:
    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int  # bytes in memory


class Summary:
    def __init__(self, buffer: ReplayBuffer, source: str) -> None:
        self.source, self._buffer = source, buffer
        self.episodes = find_episodes(buffer.row_store)
        returns = self.episodes.returns[self.episodes.whole]
        self.returns = returns.sum(tuple(range(1, returns.ndim)))  # of vector rewards, the total
        self.lengths = self.episodes.lengths[self.episodes.whole]
        self.action_shares = _action_shares(buffer, self.episodes.rows)
        self.fields = [
            Field(".".join(path), str(x.dtype), x.shape[1:], len(x) * columns.row_bytes(x))
            for path, x in tree.leaves(buffer.row_store.columns)
            if len(buffer)
        ]

    def __str__(self) -> str:
        facts = as_table([(name, text) for name, text in self._facts().items() if text])
        rows = [(one.name, one.dtype, str(one.shape), in_units(one.size)) for one in self.fields]
        return f"{facts}\n\n{as_table([('field', 'type', 'shape', 'in memory'), *rows])}"

    def _facts(self) -> dict[str, Any]:
        buffer, origin, file = self._buffer, self._buffer.origin, Path(self.source)
        on_disk = f"{in_units(file.stat().st_size)} on disk, " if file.is_file() else ""
        partial = len(self.episodes.whole) - len(self.returns)
        return {
            "source": self.source,
            "task": origin.task or "not recorded",
            "observation space": origin.observation_space,
            "action space": origin.action_space,
            "env's action space": origin.env_action_space,
            **_columns(origin.preprocessing),
            "options": _pairs(buffer.options),
            "rows": f"{len(buffer):,} of {buffer.maxsize:,}, from {buffer.buffer_num:,} env(s)",
            "size": f"{on_disk}{in_units(sum(one.size for one in self.fields))} in memory",
            "episodes": f"{len(self.returns):,} whole, {partial:,} partial",
            "returns": _spread(self.returns),
            "lengths": _spread(self.lengths),
            "action shares": ", ".join(f"{k}: {p:.1%}" for k, p in self.action_shares.items()),
        }


def in_units(size: float) -> str:
    power = min((len(str(int(size))) - 1) // 3, 4)
    return f"{size / 1000**power:.{min(power, 1)}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def printable(value: Any) -> str:
    """A file's text on one line, with nothing that a terminal would take for a command."""
    text = " ".join(str(value).split())
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _action_shares(buffer: ReplayBuffer, rows: np.ndarray) -> dict[str, float]:
    """Of discrete actions only. Where there are many, the rarest are pooled."""
    column = buffer.row_store.columns.get("act", {})
    if isinstance(column, dict) or column.dtype.kind not in "biu" or np.prod(column.shape[1:]) != 1:
        return {}
    actions, counts = np.unique(column[rows], return_counts=True)
    shares = dict(zip(actions.astype(int).tolist(), counts / len(rows)))
    space = buffer.origin.action_space
    if isinstance(space, spaces.Discrete) and space.n <= _MAX_ACTIONS_LISTED:
        shares = dict.fromkeys(range(space.n), 0.0) | shares
    ranked = sorted(shares, key=shares.__getitem__, reverse=True)
    listed = {str(action): shares[action] for action in sorted(ranked[:_MAX_ACTIONS_LISTED])}
    if rare := ranked[_MAX_ACTIONS_LISTED:]:
        listed["others"] = sum(shares[action] for action in rare)
    return listed


def _columns(preprocessing: dict[str, Any]) -> dict[str, str]:
    """Those of the table that the rows came from, or else how they were preprocessed."""
    if (schema := Schema.within(preprocessing)) is None:
        return {"preprocessing": _pairs(preprocessing)}
    choices = (f"{k}: {'/'.join(map(str, one))}" for k, one in enumerate(schema.choices or ()))
    return {
        "numbers": ", ".join(schema.numeric),
        "categories": ", ".join(f"{name} ({len(one)})" for name, one in schema.labels.items()),
        "action": ", ".join(schema.roles.act),
        "choices": ", ".join(islice(choices, _MAX_ACTIONS_LISTED)),
    }


def _spread(values: np.ndarray) -> str:
    if not len(values):
        return ""
    extremes = f"from {values.min():g} to {values.max():g}"
    return f"mean {values.mean():.2f}, deviation {values.std():.2f}, {extremes}"


def _pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={json.dumps(value, default=repr)}" for key, value in values.items())


def as_table(rows: list[tuple[Any, ...]]) -> str:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
