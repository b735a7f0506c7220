"""The values of an event, as the readers would give them from a file."""

import datetime as dt
import math
import numbers
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from streamgd.arrays import from_strings
from streamgd.errors import DataError
from streamgd.features.numbers import SECONDS_IN_A_DAY
from streamgd.features.target import spelt
from streamgd.messages import shown
from streamgd.schema import LARGEST, Column, python_entries

Read = Callable[[Column, Any], float | None]
"""How the readers take a value that is not in its column's own type. A time comes back in seconds."""

_NUMBERS = (float, int, numbers.Real, Decimal, np.bool_)  # the first two are quick to tell
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+(Z|[+-][\d:]+)?)?")
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MOST_RECENT = 1 << 12
_PLAIN_TIMES = (str, dt.date)
_TEXT_TIMES = (str, np.datetime64)


def is_missing(value: Any) -> bool:
    if type(value) is float:
        return value != value
    if type(value) is str:
        return not value
    if isinstance(value, list | tuple | np.ndarray):
        return False
    try:
        return value is None or bool(value != value) or (isinstance(value, str) and not value)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself
        return True


def column_for(name: str, value: Any) -> Column:
    """The column of a key whose first value is this."""
    if isinstance(value, str):
        return Column(name, "time" if _ISO_DATE.fullmatch(value) else "text")
    if isinstance(value, bool | np.bool_):
        return Column(name, "boolean")
    if isinstance(value, dt.date | dt.time | dt.timedelta | np.datetime64 | np.timedelta64):
        return Column(name, "time")
    if isinstance(value, Mapping | set | frozenset | list | tuple | np.ndarray) and python_entries(value) is not None:
        return Column(name, "sparse")
    if _length(value):
        return Column(name, "vector", len(value))
    if isinstance(value, numbers.Real | Decimal):
        return Column(name, "number")
    raise DataError(f"{name!r} is {shown(value)}, but a value must be a number, text, a date, a list, a dict or None.")


def _length(value: Any) -> int:
    """How many items a value has, if it is a list."""
    return len(value) if isinstance(value, list | tuple) or np.ndim(value) == 1 else 0


def _since_epoch(value: dt.datetime) -> float:
    """In seconds. A time without a zone is in UTC."""
    return (value - (_EPOCH if value.tzinfo else _NAIVE_EPOCH)).total_seconds()


def too_large(name: str, value: Any) -> DataError:
    return DataError(f"{name!r} is {shown(value)}, which is too large to learn from.")


class _Recent(dict[Any, Any]):
    """What a function has lately made of text and of codes. It takes half the time of an `lru_cache` with types."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __missing__(self, value: Any) -> Any:
        result = self._function(value)
        if type(value) is str or (type(value) is int and value > 1):  # True would be taken for 1
            if len(self) >= _MOST_RECENT:
                self.clear()
            self[value] = result
        return result


class Values:
    def __init__(self, read: Read, missing: tuple[str, ...]) -> None:
        self._read = read
        self.marks: set[Any] = {*map(spelt, missing)}
        """What the user has said stands for a missing value."""
        for word in missing:
            with suppress(ValueError):
                self.marks.add(float(word))
        self.level = _Recent(self._level).__getitem__
        self.lowered_level = _Recent(self._lowered_level).__getitem__

    def parsed(self, column: Column, value: Any) -> Any:
        """Text as str, a sparse column as a list of names with floats, and anything else as a list of floats."""
        if column.kind == "sparse":
            return self._entries(column, value)
        if column.kind == "text":
            return self._level(value)
        if is_missing(value):
            return [math.nan] * column.size
        if column.kind == "time":
            return [self._seconds(column, value) / SECONDS_IN_A_DAY]
        if column.kind != "vector":
            return [self.number(column, value)]
        if _length(value) != column.size:
            raise DataError(f"{column.name!r} is {shown(value)}, but it must be a list of {column.size} numbers.")
        return [self.number(Column(column.name, "number"), item) for item in value]

    def reader(self, column: Column) -> Callable[[Any], float]:
        """`parsed` for a column of single numbers or times, and quick for the usual times."""
        last, days = None, math.nan  # a row is often predicted, and then learned

        def read(value: Any) -> float:
            return self.parsed(column, value)[0]  # type: ignore[no-any-return]

        def read_time(value: Any) -> float:
            nonlocal last, days
            if value is last:
                return days
            if type(value) is dt.datetime:
                days = _since_epoch(value) / SECONDS_IN_A_DAY
            elif type(value) in _PLAIN_TIMES and value:
                days = self._seconds(column, value) / SECONDS_IN_A_DAY
            else:
                return read(value)
            last = value
            return days

        return read_time if column.kind == "time" else _Recent(read).__getitem__

    def _level(self, value: Any) -> str:
        text = "" if is_missing(value) else spelt(value)
        return "" if text in self.marks else text

    def _lowered_level(self, value: Any) -> str:
        if (text := self._level(value)).isascii():
            return text.lower()
        import pyarrow.compute as pc

        return str(pc.utf8_lower(from_strings([text]))[0].as_py())

    def _entries(self, column: Column, value: Any) -> list[tuple[str, float]]:
        if (entries := [] if is_missing(value) else python_entries(value, self.marks)) is None:
            raise DataError(f"{column.name!r} is {shown(value)}, but it must be a dict of numbers or a list of tags.")
        for name, amount in entries:
            if not abs(amount) <= LARGEST:
                found = f"{column.name!r} has {amount:g} for {shown(name)}"
                raise DataError(f"{found}, but an entry must be a finite number of at most {LARGEST:g}.")
        return entries

    def number(self, column: Column, value: Any) -> float:
        if isinstance(value, _NUMBERS):
            value = float(value) if isinstance(value, np.generic) else value  # or the limit would be cast to its type
            if value == value and abs(value) > LARGEST:
                raise too_large(column.name, value)
            return math.nan if float(value) in self.marks else float(value)
        if is_missing(value):
            return math.nan
        if not isinstance(value, str):
            raise DataError(f"{column.name!r} is {shown(value)}, but it must be a number.")
        return self.number(column, self._read(column, value))

    def _seconds(self, column: Column, value: Any) -> float:
        if isinstance(value, _TEXT_TIMES) and _ISO_DATE.fullmatch(text := str(value)) and not self.marks:
            try:
                return _since_epoch(dt.datetime.fromisoformat(text))
            except ValueError:
                pass
        if isinstance(value, dt.date):
            return _since_epoch(value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time()))
        if isinstance(value, dt.time):
            return _since_epoch(dt.datetime.combine(_EPOCH, value))
        if isinstance(value, np.timedelta64):
            return float(value / np.timedelta64(1, "s"))
        if isinstance(value, dt.timedelta):
            return value.total_seconds()
        seconds = self._read(column, str(value))
        return math.nan if seconds is None else seconds
