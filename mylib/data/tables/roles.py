"""Which columns of a table hold what, and finding them by the names that people type."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from mylib.core.errors import UsageError, did_you_mean

MOST_COLUMNS = 4096
_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_SINGLE = ("reward", "episode", "time", "terminated", "propensity")

#: One name, several with commas between them, or a list. A `*` stands for any text.
Names = str | Sequence[str]


@dataclass(frozen=True)
class Roles:
    """The columns that a buffer is made from. See `ReplayBuffer.from_table`."""

    obs: tuple[str, ...]
    act: tuple[str, ...]
    reward: str
    episode: str | None = None
    time: str | None = None
    terminated: str | None = None
    propensity: str | None = None
    discrete: tuple[str, ...] = ()

    @classmethod
    def of(cls, obs: Names, act: Names, discrete: Names | bool = False, **others: Any) -> "Roles":
        """From what a user typed. `discrete=True` stands for the action's columns."""
        named = (act if discrete else ()) if isinstance(discrete, bool) else discrete
        roles = cls(_split(obs), _split(act), discrete=_split(named), **others)
        if not (roles.obs and roles.act and roles.reward):
            raise UsageError("a table needs --obs, --act and --reward, to say what its columns are")
        return roles

    def names(self) -> list[str]:
        singles = (getattr(self, role) for role in _SINGLE)
        return list(dict.fromkeys([*self.obs, *self.act, *filter(None, singles)]))

    def expanded(self, header: Sequence[str]) -> "Roles":
        """With each `*` replaced by the columns that it matches, and one spelling for each name."""
        spellings = {folded(name): name for name in (*self.obs, *self.act)}

        def matching(names: Sequence[str]) -> tuple[str, ...]:
            found = [one for name in names for one in _matches(name, header)]
            return tuple(dict.fromkeys(found))

        chosen = [spellings.get(folded(name), name) for name in self.discrete]
        roles = replace(self, obs=matching(self.obs), act=matching(self.act))
        roles = replace(roles, discrete=matching(chosen))
        roles.check(header)
        return roles

    def check(self, header: Sequence[str]) -> None:
        if len(self.names()) > MOST_COLUMNS:
            raise UsageError(f"{len(self.names()):,} columns were named; the limit is 4,096")
        for name in set(self.discrete) - {*self.obs, *self.act}:
            raise UsageError(f"--discrete names {name!r}, which is in neither --obs nor --act")
        seen = {place_of(name, header): name for name in self.obs}
        for name in (*self.act, self.reward):
            if place_of(name, header) in seen:
                raise UsageError(
                    f"{name!r} is in --obs, but is not known until the decision has been made"
                )


def is_table(source: object) -> bool:
    """Whether a file's name is that of a table."""
    name = Path(source).name.lower() if isinstance(source, str | Path) else ""
    if name.endswith(_WORKBOOKS):
        raise UsageError(f"{source} is a workbook. Save its sheet as CSV UTF-8, and give that.")
    return name.endswith(_SUFFIXES)


def folded(name: object) -> str:
    """A column's name, without what differs between two people who type it."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return " ".join(re.sub(r"[_\-\ufeff\u200b]", " ", text).split())


def count_found(names: Sequence[str], header: Sequence[str]) -> int:
    cells = set(map(folded, header))
    return sum(folded(name) in cells or bool(_like(name, header)) for name in names)


def place_of(name: str, header: Sequence[str]) -> int:
    """The column of this name. An exact spelling wins over one in another letter case."""
    exact = [place for place, cell in enumerate(header) if cell.strip() == name]
    found = exact or [place for place, cell in enumerate(header) if folded(cell) == folded(name)]
    if len(found) > 1:
        raise UsageError(f"columns {found[0] + 1} and {found[1] + 1} are both named {name!r}")
    if not found:
        shown = ", ".join(repr(cell.strip()) for cell in header[:20]) + ", …" * (len(header) > 20)
        hint = did_you_mean(name, map(str.strip, header), f"It has {shown:.600}.")
        raise UsageError(f"it has no column {name!r}. {hint}")
    return found[0]


def _matches(name: str, header: Sequence[str]) -> list[str]:
    is_literal = any(folded(cell) == folded(name) for cell in header)
    return [name] if is_literal else _like(name, header) or [name]


def _like(name: str, header: Sequence[str]) -> list[str]:
    if "*" not in name:
        return []
    pattern = re.sub(r"[?\[]", r"[\g<0>]", folded(name))
    return [cell.strip() for cell in header if cell.strip() and fnmatchcase(folded(cell), pattern)]


def _split(names: Names) -> tuple[str, ...]:
    parts = names.split(",") if isinstance(names, str) else map(str, names)
    return tuple(filter(None, map(str.strip, parts)))
