"""Dicts to batches of one row. An ordinary row takes a few library calls and no allocation."""

import datetime as dt
import math
import numbers
import re
import struct
from collections.abc import Callable, Hashable, Iterable, Mapping
from decimal import Decimal
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from streamgd.batch import TARGET, Batch
from streamgd.errors import DataError
from streamgd.features.encoder import Encoder
from streamgd.features.numbers import LARGEST, SECONDS_IN_A_DAY
from streamgd.features.target import quoted, spelt
from streamgd.features.terms import JOINT
from streamgd.schema import Column, folded

Row = Mapping[Any, Any]
_NUMBERS = (float, int, numbers.Real, Decimal, np.bool_)  # the first two are quick to tell
_MOST_COLUMNS = 1000
_MOST_EXTRAS = 1 << 18
_MOST_CACHED = 1 << 16
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+(Z|[+-][\d:]+)?)?")
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


class Parsed(NamedTuple):
    """A row that has been checked, before anything has changed."""

    values: dict[str, Any]
    """Text as str, and anything else as a list of floats."""
    columns: list[Column]
    """New keys that should become columns."""
    extras: dict[str, Any]


def is_missing(value: Any) -> bool:
    if type(value) is float:
        return value != value
    if isinstance(value, list | tuple | np.ndarray):
        return False
    try:
        return value is None or bool(value != value) or (isinstance(value, str) and not value)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself
        return True


def number(name: str, value: Any) -> float:
    if not isinstance(value, _NUMBERS):
        raise DataError(f"{name!r} is {quoted(value)}, but it must be a number.")
    if abs(value) > LARGEST:  # type: ignore[operator]
        raise DataError(f"{name!r} is {quoted(value)}, which is too large to learn from.")
    return float(value)


def _days(name: str, value: Any) -> float:
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "D"))
    if isinstance(value, str | np.datetime64):
        try:
            value = dt.datetime.fromisoformat(str(value))
        except ValueError:
            raise DataError(f"{name!r} is {quoted(value)}, but it must be a date such as 2024-12-31.") from None
    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value)
    if isinstance(value, dt.date) and not isinstance(value, dt.datetime):
        value = dt.datetime.combine(value, dt.time())
    if isinstance(value, dt.datetime):
        value = (value if value.tzinfo else value.replace(tzinfo=dt.UTC)) - _EPOCH
    return (value.total_seconds() if isinstance(value, dt.timedelta) else number(name, value)) / SECONDS_IN_A_DAY


def _length(value: Any) -> int:
    """How many items a value has, if it is a list."""
    return len(value) if isinstance(value, list | tuple) or np.ndim(value) == 1 else 0


def _column(name: str, value: Any) -> Column:
    if isinstance(value, str):
        return Column(name, "time" if _ISO_DATE.fullmatch(value) else "text")
    if isinstance(value, bool | np.bool_):
        return Column(name, "boolean")
    if isinstance(value, dt.date | dt.time | dt.timedelta | np.datetime64 | np.timedelta64):
        return Column(name, "time")
    if _length(value):
        return Column(name, "vector", len(value))
    if isinstance(value, numbers.Real | Decimal):
        return Column(name, "number")
    raise DataError(f"{name!r} is {quoted(value)}, but a value must be a number, text, a date or None.")


def _parsed(column: Column, value: Any) -> Any:
    if is_missing(value):
        return "" if column.kind == "text" else [math.nan] * column.size
    if column.kind == "text":
        return spelt(value)
    if column.kind != "vector":
        return [(_days if column.kind == "time" else number)(column.name, value)]
    if _length(value) != column.size:
        raise DataError(f"{column.name!r} is {quoted(value)}, but it must be a list of {column.size} numbers.")
    return [math.nan if is_missing(item) else number(column.name, item) for item in value]


class Rows:
    """Holds until the encoder gets another column. With `sparse`, a number that is absent counts as 0."""

    def __init__(self, encoder: Encoder, sparse: bool, read_time: Callable[[Column, str], Any]) -> None:
        self.encoder, self.sparse, self._read_time = encoder, sparse, read_time
        self._times = [column for column in encoder.columns if column.kind == "time"]
        self.known = {column.name: column for column in encoder.columns}
        self.foreign = {*encoder.ignored, encoder.weight, encoder.offset} - self.known.keys()
        # Names from a file are matched as they are in files. In a stream of words, letter case may matter.
        self._spellings = {folded(name): name for name in (*self.foreign, *self.known) if name and encoder.ignored}
        values, slots, gaps, *_ = encoder.no_rows()
        self.batch = Batch(np.zeros((1, values.shape[1])), np.zeros((1, slots.shape[1]), np.int32), gaps)
        self._slots: dict[tuple[str, str], int] = {}
        self._size, self._getter = -1, itemgetter(None)
        self._unused: set[Hashable] = set()
        self._texts: list[tuple[Hashable, str]] = []
        self._pack: Callable[..., None] = struct.Struct(f"{self.batch.values.size}d").pack_into
        self._buffer, self._places = self.batch.values.data, self.batch.levels.reshape(-1).data

    def names_of(self, keys: Iterable[Any]) -> list[str]:
        names = list(map(str, keys))
        if self._spellings:
            for n, name in enumerate(names):
                if name not in self.known and (own := self._spellings.get(folded(name), name)) not in names:
                    names[n] = own
        return names

    def fill(self, x: Row, y: float, weight: float) -> bool:
        """Put a row into `batch` if it is like the last that was parsed: the same keys, no gap, no new level."""
        if len(x) != self._size or (self._unused and not self._unused <= x.keys()):
            return False
        try:
            values = self._getter(x)
            if not math.hypot(y, weight, *values) <= LARGEST:
                return False
            self._pack(self._buffer, 0, weight, 0.0, y, *values)
            if self._texts:
                for place, (key, name) in enumerate(self._texts):
                    self._places[place] = self._slots[name, x[key]]
        except (KeyError, TypeError, OverflowError):
            return False
        return True

    def hold(self, row: Batch) -> bool:
        """Put an encoded row into `batch`, if it has that shape."""
        if fits := row.levels.shape == self.batch.levels.shape:
            self.batch.values[:], self.batch.levels[:] = row.values, row.levels
        return fits

    def _expect(self, x: Row) -> None:
        """Let `fill` take rows with these keys."""
        encoder, keys = self.encoder, dict(zip(self.names_of(x), x, strict=True))
        simple = all(column.kind in ("number", "boolean", "text") for column in encoder.columns)
        if type(x) is dict and simple and not (encoder.interactions or encoder.offset):
            dense = [keys[term.name] for term in encoder.terms.dense]
            self._getter = itemgetter(*dense) if len(dense) > 1 else lambda x: [x[key] for key in dense]  # type: ignore[assignment]
            self._unused = {key for name, key in keys.items() if name not in self.known}
            self._size, self._texts = len(x), [(keys[term.name], term.name) for term in encoder.terms.sparse]

    def _takes_columns(self, shared: int) -> bool:
        """A row that lacks most columns is from a sparse stream, where a column for each key would cost dearly."""
        return not self.known or (2 * shared > len(self.known) and len(self.known) < _MOST_COLUMNS)

    def tabular(self, names: set[str]) -> bool:
        """Whether rows with these keys can be encoded as one table, with the same result."""
        shared = len(names & self.known.keys())
        if names & self.encoder.extras.keys() or (self.sparse and shared < len(self.known)):
            return False
        return shared == len(names) or self._takes_columns(shared)

    def parse(self, x: Row, learning: bool) -> Parsed:
        if not isinstance(x, Mapping):
            raise DataError(f"A row is a dict of column names and values, not {quoted(x)}.")
        named, encoder = dict(zip(self.names_of(x), x.values(), strict=True)), self.encoder
        for column in self._times:
            if isinstance(text := named.get(column.name), str) and not _ISO_DATE.fullmatch(text):
                named[column.name] = self._read_time(column, text)
        values = {
            name: _parsed(column, named.get(name, 0 if self.sparse and column.kind == "number" else None))
            for name, column in self.known.items()
        }
        if encoder.offset:
            values[encoder.offset] = [number(encoder.offset, named.get(encoder.offset))]
        others = [name for name in named if name not in self.known and name not in self.foreign]
        shared = sum(name in self.known for name in named)
        if not others and shared == len(self.known) and (len(x) != self._size or self._unused):
            self._expect(x)
        columns, extras, tabular = [], {}, self._takes_columns(shared)
        for name in others:
            if not is_missing(named[name]) and (learning or name in encoder.extras):
                column = _column(name, named[name])
                if name in encoder.extras:
                    column = Column(name, "number" if encoder.extras[name] else "text")
                elif tabular or column.kind in ("time", "vector"):
                    columns.append(column)
                    values[name] = _parsed(column, named[name])
                    continue
                extras[name] = _parsed(column, named[name])
        return Parsed(values, columns, extras)

    def encode(self, row: Parsed, y: float, weight: float, admit: bool) -> Batch:
        encoder, values = self.encoder, row.values
        numbers = [weight, values[encoder.offset][0] if encoder.offset else 0.0, y]
        for term in encoder.terms.dense:
            numbers += map(math.prod, zip(*(values[column.name] for column in term.numbers), strict=True))
        if admit and math.isnan(sum(numbers)):
            encoder.admit_gaps(np.flatnonzero(np.isnan(numbers[TARGET:])))
        slots = []
        for term in encoder.terms.sparse:
            slots.append(self._slot(term.name, JOINT.join(values[column.name] for column in term.texts), admit))
            amounts = (values[column.name][0] / term.scale for column in term.numbers)
            numbers += [0.0 if math.isnan(amount) else amount for amount in amounts]
        for name, value in sorted(row.extras.items()):
            if name not in encoder.extras and len(encoder.extras) >= _MOST_EXTRAS:
                raise DataError(f"A model takes at most {_MOST_EXTRAS:,} keys. Hash them into fewer first.")
            if isinstance(value, str):
                encoder.extras.setdefault(name, [])
            elif admit:
                count, squares = encoder.extras.get(name, (0, 0.0))
                encoder.extras[name] = [count + 1, 0.0 if self.sparse else squares + value[0] ** 2]
            slots.append(self._slot(name, value if isinstance(value, str) else "", admit))
            numbers.append(1.0 if isinstance(value, str) else value[0] / encoder.extra_scale(name))
        return Batch(np.array([numbers]), np.array([slots], np.int32), encoder.gaps)

    def _slot(self, owner: str, level: str, admit: bool) -> int:
        if (slot := self._slots.get((owner, level))) is None:
            slot = self.encoder.vocabulary.slot(owner, level, admit)
            if len(self._slots) >= _MOST_CACHED:
                self._slots.clear()
            if slot >= 0:
                self._slots[owner, level] = slot
        return slot
