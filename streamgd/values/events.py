"""Reads the single values of an event, so that they mean what they would in a table.

Plain numbers, levels and times are taken as they are. Any other value goes to its column's `Parser`, as a table of one
row, behind a cache. `features/events/` calls this both from Python and from its kernel.
"""

import datetime as dt
import math
import re
from collections.abc import Callable, Hashable, Mapping
from decimal import Decimal
from functools import lru_cache, partial
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from streamgd.core.errors import DataError
from streamgd.core.messages import short_repr
from streamgd.core.schema import LARGEST, PADDING, SECONDS_IN_A_DAY, Column, Kind
from streamgd.values import arrow, dates, infer, missing, text
from streamgd.values.numbers import as_float
from streamgd.values.objects import column_of_objects, is_missing
from streamgd.values.parser import Parser, noun
from streamgd.values.sparse import python_entries

_NUMBERS = (float, int, Real, Decimal, np.bool_)  # the first two are quick to tell
_SPELT_BY_PYTHON = {int, UUID, *(np.dtype(code).type for code in np.typecodes["AllInteger"])}
"""The types whose level is what `str` makes of them."""
MARKED_BY_TYPE = (bool, np.bool_, np.float32)
"""The types that only the parser can compare with the marks of a missing value, which their float64 may not equal."""
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6}|(\.\d{7,9}))?)?(?:Z|[+-]\d\d:\d\d)?)?")
"""A date or time in ISO's form. The group is a fraction of a second that is too fine for Python's times."""
_DECIMAL = re.compile(r"-?\d+(\.\d+)?")
_FRACTION = re.compile(r"-?(?:0|[1-9]\d*)?\.\d+(?:[eE][-+]?\d+)?", re.ASCII)
"""The text that begins a number column. Digits alone, or with a leading zero or other signs, are often codes."""
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_NAIVE_EPOCH = EPOCH.replace(tzinfo=None)
_MOST_RECENT, _MOST_PARSED = 1 << 12, 1 << 16  # values that are cached for a column, and for a model
_LONGEST_CACHED = 100  # characters. Longer text seldom comes again
_NOT_CLEARLY_TEXT = rf"{_FRACTION.pattern}|\d{{4}}-\d\d-\d\d.*"
_ANY_TEXT = Column("", "text")


class Level(str):
    """A value of a column that is known to be text. It begins levels, even if it looks like a number or a date."""

    __slots__ = ()


def events_of(table: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    """Return the rows of a table as dicts, in which text cannot be taken for anything else."""
    rows: list[dict[str, Any]] = table.to_pylist()
    for field, values in zip(table.schema, table.columns, strict=True):
        if not arrow.is_text(field.type):
            continue
        words = arrow.as_array(values.cast(pa.string()))
        unclear, raw = arrow.is_in(words, text.NO_VALUE), arrow.characters(words).tobytes()
        if b"." in raw or b"-" in raw:  # most text is spared the pattern
            unclear |= arrow.matches(words, _NOT_CLEARLY_TEXT)
        for n in np.flatnonzero(unclear).tolist():
            rows[n][field.name] = Level(rows[n][field.name])
    return rows


def is_blank(value: Any) -> bool:
    """Return whether a value is missing in a column of any kind."""
    return not value if isinstance(value, str) else is_missing(value)


def column_for(name: str, value: Any) -> Column:
    """Return the column of a key whose first value is this."""
    if isinstance(value, str):
        return Column(name, "text" if isinstance(value, Level) else _kind_of_word(value))
    if isinstance(value, Mapping | set | frozenset | list | tuple | np.ndarray) and python_entries(value) is not None:
        return Column(name, "sparse")
    if type(value) in (float, int):
        return Column(name, "number")
    is_list = isinstance(value, list | tuple | Mapping) or np.ndim(value) == 1
    if is_list or isinstance(value, (*_NUMBERS, dt.date, dt.time, dt.timedelta, np.datetime64, bytes)):
        cells = column_of_objects([value if isinstance(value, Hashable | list | Mapping) else list(value)])
        if (column := infer.infer(name, [cells])) and (column.kind != "text" or isinstance(value, bytes)):
            return column
    raise DataError(
        f"{name!r} is {short_repr(value)}, but a value must be a number, text, a date, a list, a dict or None."
    )


def _kind_of_word(word: str) -> Kind:
    """Return the kind of a column that starts with this word."""
    if _ISO_DATE.fullmatch(word) or (_ISO_DATE.match(word) and dates.look_like_times(arrow.strings([word]))[0]):
        return "time"
    return "number" if _FRACTION.fullmatch(word.strip(PADDING)) else "text"


def too_large(name: str, value: Any) -> DataError:
    """Return the error for a value whose square could overflow."""
    return DataError(f"{name!r} is {short_repr(value)}, which is too large to learn from.")


def _since_epoch(value: dt.datetime) -> float:
    """Return a time in seconds. One without a zone is in UTC."""
    return (value - (EPOCH if value.tzinfo else _NAIVE_EPOCH)).total_seconds()


class _RecentResults(dict[Any, Any]):
    """A function's results for recent strings and integers. It takes half the time of an `lru_cache` with types."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __missing__(self, value: Any) -> Any:
        result = self._function(value)
        if type(value) in (str, Level) or (type(value) is int and value > 1):  # True would be taken for 1
            if len(self) >= _MOST_RECENT:
                self.clear()
            self[value] = result
        return result


class EventReader:
    """Reads single values for a model that has these spellings of a missing value and this last year."""

    def __init__(self, missing_words: tuple[str, ...] = (), latest_year: int | None = None) -> None:
        self._missing, self._latest_year = missing_words, latest_year
        self.marks: set[Any] = set()
        """The levels and the numbers that stand for a missing value."""
        self._missing_times: set[float] = set()
        if missing_words:
            numbers = missing.numbers_of(missing_words)
            self.marks = {*missing.levels_of(missing_words), *numbers[np.isfinite(numbers)].tolist()}
            self._missing_times = {*missing.times_of(missing_words).tolist()}
        self._parse_cached = lru_cache(_MOST_PARSED, typed=True)(self._parse)

    def value(self, column: Column, value: Any) -> Any:
        """Return text as a level, a sparse column as a list of names with floats, and others as a list of floats.

        A missing level is empty, a missing float is NaN, and a time is in days.
        """
        if column.kind == "text":
            return self.level(column, value)
        if column.kind == "sparse":
            return self._entries(column, value)
        if column.kind == "vector":
            return self._vector(column, value)
        return [self._days(column, value) if column.kind == "time" else self.number(column, value)]

    def quick_reader(self, column: Column, lowered: bool = False) -> Callable[[Any], Any]:
        """Return the kernel's function from a value to its level, its float or its entries. Most are cached."""
        if column.kind == "sparse":
            return partial(self._entries, column)
        if column.kind == "time":
            return self._time_reader(column)
        read: Callable[[Any], Any] = partial(self.level if column.kind == "text" else self.number, column)
        keeps = column.notation.keeps_selectors
        if lowered:
            return _RecentResults(lambda value: text.lower_case_level(read(value), keeps)).__getitem__
        return _RecentResults(read).__getitem__

    def _time_reader(self, column: Column) -> Callable[[Any], float]:
        """Return a function from a time to its days since 1970, which remembers the last one."""
        last, days = None, math.nan  # a row is often predicted, and then learned

        def read(value: Any) -> float:
            nonlocal last, days
            if value is not last:
                days, last = self._days(column, value), value
            return days

        return read

    def level(self, column: Column, value: Any) -> str:
        """Return the value of a text column in its normal spelling, or an empty string if it is missing."""
        if isinstance(value, str) and text.is_level(word := value.strip(PADDING)):
            return "" if word in self.marks else word
        if type(value) in _SPELT_BY_PYTHON and (type(value) is not int or abs(value) <= LARGEST):
            return "" if value in self.marks or (word := str(value)) in self.marks else word
        is_double = isinstance(value, float) and column.notation.level_type not in ("float", "halffloat")
        if is_double and value.is_integer() and abs(value) < 2**63:
            return self.level(column, int(value))
        if isinstance(value, Mapping | set | list | tuple | np.ndarray):
            raise self._refusal(column, value)
        return self._ask_parser(column, value) or ""

    def number(self, column: Column, value: Any) -> float:
        """Return the value of a number or boolean column, or NaN if it is missing."""
        if type(value) is str:
            is_plain = column.notation.decimal != "," and bool(_DECIMAL.fullmatch(value))
        else:
            if type(value := _from_numpy(value)) is dt.timedelta and column.kind == "number":
                value = value.total_seconds()
            is_plain = isinstance(value, _NUMBERS) and not (self.marks and isinstance(value, MARKED_BY_TYPE))
        if not is_plain or (column.kind == "boolean" and as_float(value) not in (0, 1)):
            parsed = self._ask_parser(column, value)
            number = math.nan if parsed is None else float(parsed)
        elif (number := as_float(value)) in self.marks:
            return math.nan
        if abs(number) > LARGEST:
            raise too_large(column.name, value)
        return number

    def _days(self, column: Column, value: Any) -> float:
        """Return a time in days since 1970, or NaN if it is missing."""
        value = _from_numpy(value)
        if type(value) is dt.datetime or (isinstance(value, dt.datetime) and not is_missing(value)):
            seconds = _since_epoch(value)
        elif type(value) is dt.date:
            seconds = (value - _NAIVE_EPOCH.date()).total_seconds()
        elif type(value) is dt.timedelta:
            seconds = value.total_seconds()
        elif (written := _from_iso(value, column)) is not None:
            seconds = written
        elif (seconds := self._ask_parser(column, value)) is None:
            return math.nan
        return math.nan if seconds in self._missing_times else seconds / SECONDS_IN_A_DAY

    def _vector(self, column: Column, value: Any) -> list[float]:
        """Return the items of a vector. If it is missing, all are NaN."""
        if not (isinstance(value, list | tuple) or np.ndim(value) == 1):
            value = self._ask_parser(column, value) or [None] * column.size
        if len(value) != column.size:
            raise self._refusal(column, value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and not self.marks:
            value = value.tolist()
        item = Column(column.name, "number")
        return [self.number(item, number) for number in value]

    def _entries(self, column: Column, value: Any) -> list[tuple[str, float]]:
        """Return the names and numbers of a sparse column's value, without those that are 0 or missing."""
        if (entries := python_entries(value, self.marks)) is None:
            entries = self._ask_parser(column, value) or []
        for name, amount in entries:
            if not abs(amount) <= LARGEST:
                found = f"{column.name!r} has {amount:g} for {short_repr(name)}"
                raise DataError(f"{found}, but an entry must be a finite number of at most {LARGEST:g}.")
        return entries

    def _ask_parser(self, column: Column, value: Any) -> Any:
        """Return what `_parse` does, from the cache if the value is fit for that, or None if it is missing."""
        if is_blank(value):
            return None
        is_long = isinstance(value, str | bytes) and len(value) > _LONGEST_CACHED
        if is_long or isinstance(value, tuple) or not isinstance(value, Hashable):
            return self._parse(column, value)
        return self._parse_cached(column, value)

    def _parse(self, column: Column, value: Any) -> Any:
        """Return what the column's parser makes of a table that has only this value."""
        cells = column_of_objects([value])
        if column.kind == "time":
            column = infer.with_date_order(column, None, self._missing, [cells.values])
        try:
            values, fault = Parser(column, self._missing, self._latest_year).parse(cells)
        except (DataError, pa.ArrowException):
            raise self._refusal(column, value) from None
        if fault:
            raise self._refusal(column, value)
        return values[0].as_py()

    def _refusal(self, column: Column, value: Any) -> DataError:
        """Return the error that says what a column's value should have been."""
        wanted = {"time": "a date such as 2024-12-31, or a Unix time", "sparse": "a dict of numbers or a list of tags"}
        marks = f"text with at most {text.MOST_MARKS} combining marks in a row"
        wanted["text"] = marks if isinstance(value, str) else "text or another single value"
        amount = f" in {column.notation.currency}" if column.notation.currency else ""
        return DataError(
            f"{column.name!r} is {short_repr(value)}, but it must be {wanted.get(column.kind, noun(column))}{amount}."
        )


def _from_numpy(value: Any) -> Any:
    """Return one of NumPy's times or durations as Python's, and any other value as it is."""
    if type(value) in (np.datetime64, np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value


def _from_iso(value: Any, column: Column) -> float | None:
    """Return the seconds that a string in ISO's form stands for, unless the column has a format that may claim it."""
    found = isinstance(value, str) and _ISO_DATE.fullmatch(value)
    if not found or "%d-%m" in (column.notation.date_format or ""):
        return None
    try:
        moment = dt.datetime.fromisoformat(value)
    except ValueError:
        return None
    if found[1]:
        return _since_epoch(moment.replace(microsecond=0)) + float(found[1])
    return _since_epoch(moment)


_PLAIN_READER = EventReader()


def as_level(value: Any) -> str:
    """Return a value as a level: 7, 7.0 and "7.0" are the same one."""
    return _PLAIN_READER.level(_ANY_TEXT, value)
