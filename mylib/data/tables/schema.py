"""What the numbers of a buffer that came from a table stand for, in the table's own terms."""

import math
import unicodedata
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from mylib.core.errors import UsageError, did_you_mean
from mylib.data.origin import Origin
from mylib.data.tables.roles import Roles, folded

KEY = "table"  # in an origin's or an agent's preprocessing
TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "wahr", "ja", "vrai", "oui"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "falsch", "nein", "faux", "non"), 0.0),
    **dict.fromkeys(("verdadero", "verdadeiro", "vero", "waar", "sí", "si"), 1.0),
    **dict.fromkeys(("falso", "onwaar"), 0.0),
}

Label = str | int | float | bool


@dataclass(frozen=True)
class Schema:
    """An observation is a vector of the columns of numbers, in the order that they were named.

    If some columns are categories, it is a dict of such `numbers` and of `categories`, each of
    which is its label's place in `labels`.

    Attributes:
        labels: for each observed column that holds categories, what they are.
        choices: for each discrete action, its label in each of the action's columns.
    """

    roles: Roles
    labels: dict[str, list[Label]]
    choices: list[list[Label]] | None
    dtype: str = "float32"

    @classmethod
    def within(cls, preprocessing: Mapping[str, Any]) -> "Schema | None":
        if (plain := preprocessing.get(KEY)) is None:
            return None
        try:
            roles: Any = {
                k: tuple(v) if isinstance(v, list) else v for k, v in plain["roles"].items()
            }
            return cls(Roles(**roles), dict(plain["labels"]), plain["choices"], plain["dtype"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UsageError(f"the description of its table is damaged: {error!r:.200}") from None

    def origin(self, actions: spaces.Space[Any]) -> Origin:
        plain = asdict(self)
        plain["roles"] = {k: list(v) if type(v) is tuple else v for k, v in plain["roles"].items()}
        counts = [len(labels) for labels in self.labels.values()]
        numbers: Any = spaces.Box(-np.inf, np.inf, (len(self.numeric),), np.dtype(self.dtype).type)
        parts = self.observations(numbers, spaces.MultiDiscrete(counts, np.int32))
        observations = spaces.Dict(parts) if self.labels else parts
        return Origin(None, observations, actions, {KEY: plain}, actions)

    @cached_property
    def numeric(self) -> list[str]:
        """The observed columns that hold numbers."""
        return [name for name in self.roles.obs if name not in self.labels]

    @property
    def numbers_its_choices(self) -> bool:
        """Whether stored actions are the table's own, so that an env could be given them."""
        return all(labels == [code] for code, labels in enumerate(self.choices or ()))

    def observations(self, numbers: Any, categories: Any) -> Any:
        if not self.labels:
            return numbers
        return {"categories": categories} | ({"numbers": numbers} if self.numeric else {})

    def encode(self, row: Any) -> Any:
        """One observation, from anything with `items()`. Other columns are passed over."""
        given = {folded(name): value for name, value in row.items()} | dict(row.items())
        values = {}
        for name in self.roles.obs:
            if name not in given and folded(name) not in given:
                raise UsageError(f"this agent needs a value for {name!r}, among {self.roles.obs}")
            values[name] = given[name if name in given else folded(name)]
        numbers = np.array([_number(name, values[name]) for name in self.numeric], self.dtype)
        codes = np.array([self.code_of(name, values[name]) for name in self.labels], np.int32)
        return self.observations(numbers, codes)

    def decode(self, act: Any) -> Any:
        """The value of the action's one column or, if it has several, a dict of them."""
        if self.choices is None:
            values: list[Any] = [float(str(number)) for number in np.ravel(act)]
        else:
            values = self.choices[int(act)]
        return dict(zip(self.roles.act, values)) if len(values) > 1 else values[0]

    def code_of(self, column: str, value: Any) -> int:
        codes = self._codes[column]
        if (code := codes.get(label_key(value))) is None:
            known = list(map(str, self.labels[column]))
            hint = did_you_mean(str(value), known, f"It has {', '.join(known[:10]):.300}.")
            raise UsageError(f"{column} is {value!r:.80}, which the table never was. {hint}")
        return code

    @cached_property
    def _codes(self) -> dict[str, dict[str, int]]:
        return {
            name: {label_key(label): code for code, label in enumerate(labels)}
            for name, labels in self.labels.items()
        }


def label_key(label: Any) -> str:
    """What two spellings of one category have in common."""
    if isinstance(label, float | np.floating) and label % 1 == 0:
        label = int(label)
    text = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
    return text.removesuffix(".") if text[-2:-1].isalpha() else text


def _number(column: str, value: Any) -> float:
    try:
        number = TRUTH.get(label_key(value)) if isinstance(value, str) else None
        number = np.asarray(value, float).item() if number is None else number
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise UsageError(f"{column} must be a number, and not {value!r:.80}")
    return number
