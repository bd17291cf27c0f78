"""The ways to read cells as numbers. Each gives NaN for a cell that it cannot read."""

import math
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from mylib.data.tables.schema import TRUTH

Reading = Callable[[pa.Array], np.ndarray]

_CURRENCY = r"^([-+(]?)\s*\p{Sc}[\s\p{Zs}]*|[\s\p{Zs}]*\p{Sc}(\)?)$"
_SHORT_DATE = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(?!\d)(.*)")
_NO_DATE = datetime(2000, 1, 1, tzinfo=UTC)


def numbers(cells: pa.Array, mark: str) -> np.ndarray:
    """With this decimal mark, and perhaps with groups of thousands, a currency or a percent."""
    if cells.type != pa.string():
        return _finite(cells)
    with suppress(pa.ArrowInvalid):
        if mark == ".":
            return _finite(cells)
        if not pc.any(pc.match_substring(cells, ".")).as_py():
            return _finite(pc.replace_substring(cells, ",", "."))
    text = pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), _CURRENCY, r"\1\2")
    text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")  # as accountants write it
    is_percent = pc.ends_with(text, "%").to_numpy(zero_copy_only=False)
    text = pc.replace_substring_regex(text, r"[\s\p{Zs}]*%$", "")
    between = r"[" + ("," if mark == "." else ".") + r"'\x{2019}\p{Zs}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({between}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"
    form = rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    bare = pc.replace_substring(pc.replace_substring_regex(text, between, ""), mark, ".")
    has_one_mark = pc.less(pc.count_substring(text, mark), 2)
    is_number = pc.and_(pc.match_substring_regex(text, form), has_one_mark)
    values = _finite(pc.if_else(is_number, bare, None))
    return np.where(is_percent, values / 100, values)


def truths(cells: pa.Array) -> np.ndarray:
    """1 for true, yes and the like, and 0 for their opposites."""
    words = pc.utf8_lower(cells.cast(pa.string()))
    places = pc.index_in(words, pa.array(list(TRUTH))).fill_null(len(TRUTH)).to_numpy()
    return np.array([*TRUTH.values(), np.nan])[places]


def moments(cells: pa.Array, order: str) -> np.ndarray:
    """Dates and times as seconds. `order` is for those such as 01/02/03: dmy, mdy or ymd."""
    if cells.type != pa.string():
        return np.full(len(cells), np.nan)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.timestamp("us", zone)).cast(pa.int64()).to_numpy() / 1e6
    encoded = cells.dictionary_encode()
    with warnings.catch_warnings(action="error"):  # an unknown time zone would be passed over
        distinct = [_moment(text, order) for text in encoded.dictionary.to_pylist()]
    return np.array(distinct)[encoded.indices.to_numpy()]


NUMBERS: dict[str, Reading] = {mark: partial(numbers, mark=mark) for mark in ".,"}
TRUTHS: dict[str, Reading] = {"truth": truths}
DATES: dict[str, Reading] = {one: partial(moments, order=one) for one in ("dmy", "mdy", "ymd")}


def _finite(cells: pa.Array) -> np.ndarray:
    values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return (
        values if (is_finite := np.isfinite(values)).all() else np.where(is_finite, values, np.nan)
    )


def _moment(text: str, order: str) -> float:
    if short := _SHORT_DATE.fullmatch(text):
        first, between, second, third, rest = short.groups()
        parts = dict(zip(order, (first, second, third)))
        is_usual = {"dmy": True, "mdy": between != ".", "ymd": between == "-" and len(third) == 2}
        if not is_usual[order] or int(parts["m"]) > 12:
            return math.nan
        text = f"{parts['m']}/{parts['d']}/{parts['y']}{rest}"
    elif len(re.findall(r"\d+|[^\W\d]{3,}", text)) < 2 or re.fullmatch(r"[-+]?\d*[.,]\d*", text):
        return math.nan  # the parser would make a date of a bare weekday or number
    try:
        return parser.parse(text, default=_NO_DATE).timestamp()
    except (ValueError, OverflowError, Warning):
        return math.nan
