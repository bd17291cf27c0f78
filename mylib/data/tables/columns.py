"""Settling, from its survey, whether a column holds numbers or categories, and how to read it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mylib.core.errors import UsageError
from mylib.data.tables.readings import DATES, NUMBERS, Reading
from mylib.data.tables.schema import Label, label_key
from mylib.data.tables.survey import MOST_LABELS, Cell, Survey

_MISSING = re.compile(r"#.*|n/?a|n\.a|nan|null|none|missing|unknown|[-–?.]+|[-+]?inf(inity)?")
_NUMBER_AND_UNIT = re.compile(r"\D{0,3}\d[\d.,]*\s*\D*")
_MOST_DOSES = 32  # labels such as "10 mg"; more of them are measurements
_MOST_NUMBERED = 100  # choices that whole numbers are taken for unasked


class Column(NamedTuple):
    """`read` gives the values of cells or, if there are `labels`, their places among those."""

    read: Reading
    labels: list[Label] | None = None
    low: float = 0.0
    high: float = 0.0


class Settler:
    """Knows what holds for the whole table, such as its decimal mark.

    Attributes:
        notes: what it has assumed.
    """

    def __init__(
        self,
        surveys: Iterable[Survey],
        where: Callable[[int], str],
        mark: str | None,
        has_semicolons: bool,
    ) -> None:
        clear = (set(one.possible) & NUMBERS.keys() for one in surveys)
        shown = {marks.pop() for marks in clear if len(marks) == 1}
        self._mark = mark or (shown.pop() if len(shown) == 1 else None)
        self._where, self._has_semicolons = where, has_semicolons
        self.notes: list[str] = []

    def numbers(self, survey: Survey, wanted: str = "a number", remedy: str = "") -> Column:
        if not (name := self._reading(survey)):
            raise self._refusal(survey, survey.furthest_failure(), f"is not {wanted}{remedy}")
        return Column(survey.readings[name], None, *survey.ranges[name])

    def observed(self, survey: Survey, is_discrete: bool) -> Column:
        if is_discrete or not set(survey.possible) - DATES.keys():
            return self._categories(survey, is_discrete)
        return self.numbers(survey)

    def action(self, survey: Survey, is_discrete: bool, may_count: bool) -> Column:
        """With `may_count`, whole numbers that lie densely from 0 up are taken for choices."""
        if is_discrete or not set(survey.possible) & NUMBERS.keys():
            return self._categories(survey, is_discrete)
        if may_count and survey.counts and 1 < len(survey.counts) <= _MOST_NUMBERED:
            values = self.numbers(survey).read(pa.array(list(survey.counts)))
            if (values % 1 == 0).all() and values.min() >= 0 and values.max() < 4 * len(values):
                return self._categories(survey, is_discrete=True)
        return self.numbers(survey)

    def episodes(self, survey: Survey) -> Reading:
        """Only the order of the episodes rests on this, so nothing about it is refused."""
        return survey.readings[survey.possible[0]] if survey.possible else _trailing_numbers

    def _reading(self, survey: Survey) -> str | None:
        possible, cell = survey.possible, survey.ambiguous
        if marks := [name for name in possible if name in NUMBERS]:
            if len(marks) == 1 or cell is None or self._mark:
                return self._mark if self._mark in marks else marks[0]
            if "." in cell.value and not self._has_semicolons:
                return "."
            raise self._refusal(
                survey,
                cell,
                "may have decimals or thousands. Give --decimal-mark . or --decimal-mark ,",
            )
        if len(possible) > 1 and cell and not survey.agrees_on_order():
            cause = "may have the day or the month first. Write the dates as 2024-12-31"
            raise self._refusal(survey, cell, cause)
        return possible[0] if possible else None

    def _categories(self, survey: Survey, is_discrete: bool) -> Column:
        if not is_discrete:
            self._require_text(survey)
        if survey.counts is None:
            raise UsageError(f"column {survey.name!r} has over {MOST_LABELS:,} different values")
        spelled = [cell for cell, _ in survey.counts.most_common()]
        cells, values = pa.array(spelled), self._values(survey, spelled)
        named: dict[str, Label] = {}
        for value in values:
            if (usual := named.setdefault(label_key(value), value)) != value:
                self.notes.append(f"in column {survey.name!r}, {value!r} is read as {usual!r}")
        keys = sorted(named, key=lambda key: key if isinstance(named[key], str) else named[key])
        places = {key: place for place, key in enumerate(keys)}
        codes = np.array([places[label_key(value)] for value in values])

        def read(given: pa.Array) -> np.ndarray:
            return codes[pc.index_in(given.cast(cells.type), cells).to_numpy()]

        return Column(read, [named[key] for key in keys])

    def _values(self, survey: Survey, spelled: list[Any]) -> list[Any]:
        """Numbers, unless they would lose something, as a postal code or a long id would."""
        is_code = (re.match(r"0\d|\d{16}", str(cell)) or type(cell) is bool for cell in spelled)
        if not set(survey.possible) & NUMBERS.keys() or any(is_code):
            return spelled
        values = self.numbers(survey).read(pa.array(spelled)).tolist()
        return [int(value) if value % 1 == 0 else value for value in values]

    def _require_text(self, survey: Survey) -> None:
        """Refuse numbers with a mistake among them, and dates: neither is meant as categories."""
        remedy = f". If the column holds categories, add --discrete {survey.name}"
        if survey.possible and set(survey.possible) <= DATES.keys():
            raise UsageError(
                f"column {survey.name!r} holds dates or times, and later ones would be unknown to "
                f"the agent. Use numbers, such as the hour or the weekday{remedy}"
            )
        counts = survey.counts or Counter()
        given = Counter({k: n for k, n in counts.items() if not _MISSING.fullmatch(label_key(k))})
        cells = pa.array(list(map(str, given)), pa.string())
        is_number = np.any([~np.isnan(read(cells)) for read in NUMBERS.values()], 0)
        numeric = sum(count for count, one in zip(given.values(), is_number) if one)
        with_units = sum(bool(_NUMBER_AND_UNIT.fullmatch(str(cell))) for cell in given)
        is_measured = with_units > max(_MOST_DOSES, len(given) * 0.9) and not _share_a_stem(given)
        if survey.counts is None or 2 * numeric >= given.total() > 0 or is_measured:
            raise self._refusal(survey, survey.furthest_failure(), f"is not a number{remedy}")

    def _refusal(self, survey: Survey, cell: Cell, cause: str) -> UsageError:
        is_number = any(
            np.isfinite(read(pa.array([str(cell.value)])))[0] for read in NUMBERS.values()
        )
        if is_number and cause.startswith("is not a number"):
            cause = "has another decimal mark than the rest of the column"
        place = f"{self._where(cell.row)}, column {survey.name!r}"
        return UsageError(f"{place}: {cell.value!r:.80} {cause}")


def _share_a_stem(labels: Iterable[Any]) -> bool:
    """As ids such as S1 and S2 do."""
    return all(re.fullmatch(r"[^\W\d]\D*\d+", str(label)) for label in labels)


def _trailing_numbers(cells: pa.Array) -> np.ndarray:
    """So that day9 comes before day10."""
    encoded = cells.cast(pa.string()).dictionary_encode()
    digits = pc.extract_regex(encoded.dictionary, r"(?P<n>\d{0,15})$").field("n")
    return pc.utf8_lpad(digits, 1, "0").cast(pa.float64()).to_numpy()[encoded.indices.to_numpy()]
