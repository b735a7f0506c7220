"""The parser of a column: it turns stored values into the canonical type of their kind, and finds those that are bad.

Files, tables and events all pass through it, so a value means the same in each. `Column` lists the canonical types.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, to_numpy, with_nans
from streamgd.core.errors import RowError
from streamgd.core.messages import short_repr
from streamgd.core.schema import LISTS, SPARSE, Column, Notation
from streamgd.values import arrow, dates, numbers, sparse, text, vectors
from streamgd.values.missing import stands_for_missing, without_missing
from streamgd.values.stored import Fault, StoredColumn

Converted = tuple[pa.Array, Array | None]
"""The canonical values, and which of the stored ones are bad, if any can be."""

_FLOAT64, _DICTIONARY = pa.float64(), pa.dictionary(pa.int32(), pa.string())
SKIP = "pass `--on-bad-rows skip`"
_NOUNS = {
    "number": "a number",
    "boolean": "true or false",
    "time": "a date or time",
    "text": "text",
    "sparse": "a map or a list of tags",
}


def canonical_type(column: Column) -> pa.DataType:
    """Return the Arrow type that the parser gives a column of this kind."""
    if column.kind == "vector":
        return pa.list_(pa.float64(), column.size)
    return {"boolean": pa.bool_(), "text": pa.string(), "sparse": SPARSE}.get(column.kind, pa.float64())


@dataclass
class Parser:
    """Reads the values of one column, in the notation that the column has."""

    column: Column
    missing: tuple[str, ...] = ()
    """The user's own spellings of a missing value."""
    latest_year: int | None = None
    decimal: str | None = None
    """The decimal mark that the user has named for this data."""
    _currencies: set[str] = field(default_factory=set)
    """The signs that have been met, if the notation has none."""
    _checked: pa.Array | None = None
    """The last dictionary whose levels needed no change. Neighbouring batches often share one."""

    def parse(self, stored: StoredColumn) -> tuple[pa.Array, Fault | None]:
        """Return the canonical values, and the rows that are bad.

        What is ambiguous, or of another type altogether, raises RowError, since to skip it is no cure.
        """
        if self.column.kind == "sparse" and sparse.fits(stored.values.type):
            values, bad = sparse.as_sparse(stored.values, self.missing)
        else:
            values, bad = self._convert(without_missing(stored.values, self.missing), stored)
        if bad is None or not bad.any():
            return values, None
        return values, Fault(bad, partial(_explain, stored.values, self.column))

    def _convert(self, array: pa.Array, stored: StoredColumn) -> Converted:
        """Convert an array of any type, which holds the values of `stored` or of its dictionary."""
        kind = self.column.kind
        if array.type == _FLOAT64 and kind == "number":
            return _finite_only(array) if stored.written else (array, None)
        if array.null_count == len(array):
            return pa.nulls(len(array), canonical_type(self.column)), None
        if pa.types.is_dictionary(array.type):
            return self._from_dictionary(array, stored)
        if arrow.is_text(array.type) and kind not in LISTS:
            return self._from_text(array, stored)
        if kind == "time" and arrow.is_number(array.type) and not pa.types.is_duration(array.type):
            return self._from_text(text.format_values(array), stored)
        return _from_typed(array, self.column)

    def _from_dictionary(self, array: pa.Array, stored: StoredColumn) -> Converted:
        """Convert a dictionary array. Text stays one, so only its distinct levels are converted."""
        dictionary = array.dictionary
        if self.column.kind != "text":
            plain = dictionary.cast(pa.binary()) if arrow.is_text(dictionary.type) else dictionary
            return self._convert(plain.take(array.indices), stored)
        checked = self._checked  # once, since other threads may set it
        if array.type == _DICTIONARY and checked is not None and checked.equals(dictionary):
            return array, None
        levels, bad = self._convert(dictionary, stored)
        if bad is not None:
            bad = arrow.is_true(from_numpy(bad).take(array.indices))
        if levels.null_count or not (levels is dictionary or levels.equals(dictionary)):
            return text.with_levels(array.indices, levels), bad
        if array.type == _DICTIONARY:
            self._checked = dictionary  # a bad value would have become null
            return array, bad
        return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), levels, safe=False), bad

    def _from_text(self, array: pa.Array, stored: StoredColumn) -> Converted:
        """Convert strings or bytes to levels, booleans, numbers or times, as the column's kind asks."""
        kind = self.column.kind
        words, undecodable = text.as_strings(array)
        if kind == "text" and text.are_levels(words):
            return words, undecodable
        if kind == "text":
            too_many = text.has_too_many_marks(words)
            levels = text.normalize_levels(text.trim(arrow.with_nulls(words, too_many)))
            return levels, too_many if undecodable is None else too_many | undecodable
        words = text.without_missing_words(words)
        if kind == "boolean":
            values = text.booleans(words)
        elif kind == "number":
            values = arrow.from_floats(self._parse_numbers(words, stored))
        else:
            values = arrow.from_floats(self._parse_times(words))
        bad = arrow.present(words) & ~arrow.present(values)
        if self.missing and kind != "boolean":  # the same value in another spelling, such as -999,00
            values = arrow.with_nulls(values, stands_for_missing(values, self.missing, kind == "time"))
        return values, bad if undecodable is None else bad | undecodable

    def _parse_numbers(self, words: pa.Array, stored: StoredColumn) -> Array:
        """Return words as numbers, with NaN for a bad one, and remember which currencies they have.

        Raise RowError if the decimal mark is in doubt, or if a column that had no currency in training now has two.
        """
        notation = self.column.notation
        decimal = stored.decimal or self.decimal or numbers.decimal_mark(words)
        if decimal is None and stored.delimiter is None:
            decimal = notation.decimal or "."
        if decimal is None:
            advice = "which may have a decimal mark or a thousands separator. Pass `--decimal .` or `--decimal ,`"
            _refuse_any(numbers.ambiguous(words), words, self.column, f"{advice} to name the decimal mark.")
        values = numbers.parse_numbers(words, decimal)
        for sign in numbers.currencies_in(words):
            if notation.currency is None:
                self._currencies.add(sign)
            if len(self._currencies) > 1:
                advice = f"but its amounts are in {' and '.join(sorted(self._currencies))}. Convert them to one."
                _refuse_any(numbers.in_currency(words, sign), words, self.column, advice)
            if notation.currency not in (None, sign):
                values = np.where(numbers.in_currency(words, sign), np.nan, values)
        return values

    def _parse_times(self, words: pa.Array) -> Array:
        """Return words as seconds, with NaN for a bad one.

        Raise RowError if the century, or the order of day and month, is in doubt.
        """
        column, notation = self.column, self.column.notation

        def parse(day_first: bool | None, latest_year: int | None) -> Array:
            return dates.parse_times(words, day_first, notation.date_format, latest_year)

        values = parse(notation.day_first, self.latest_year)
        unread = np.isnan(values) & arrow.present(words)
        if not unread.any():
            return values
        day_first = dates.is_day_first(words) if notation.day_first is None else notation.day_first
        if day_first != notation.day_first:
            values = parse(day_first, self.latest_year)
        if self.latest_year is None:
            advice = (
                "whose year may be in either century. Name the last year that two digits can stand for, "
                f"such as --latest-year {dates.SPREADSHEET_LATEST} for the past or --latest-year 2099 for the future."
            )
            _refuse_any(np.isnan(values) & ~np.isnan(parse(day_first, dates.POSIX_LATEST)), words, column, advice)
        if day_first is None:
            advice = "which may have the day or the month first. Pass `--date-format %d/%m/%Y` or %m/%d/%Y."
            _refuse_any(unread & dates.ambiguous(words), words, column, advice)
        return values


def _finite_only(array: pa.Array) -> Converted:
    """Convert floats that a reader has parsed from text, in which NaN is missing and infinity is bad."""
    if np.isfinite(to_numpy(array)).all():
        return array, None
    values = with_nans(array)
    return arrow.from_floats(values), np.isinf(values)


def _refuse_any(rows: Array, words: pa.Array, column: Column, advice: str) -> None:
    """Raise RowError for the first row of this mask, if there is one, with its value and this advice."""
    if rows.any():
        row = int(rows.argmax())
        raise RowError(f"column {short_repr(column.name)} has {short_repr(words[row].as_py())}, {advice}", row)


def _from_typed(array: pa.Array, column: Column) -> Converted:
    """Convert an array that is not text, or raise RowError if its type cannot stand for the column's kind."""
    numeric = arrow.is_number(array.type) or array.type == pa.bool_()
    match column.kind:
        case "number" if numeric:
            return numbers.as_float64(array), None
        case "boolean" if array.type == pa.bool_():
            return array, None
        case "boolean" if numeric:
            values = with_nans(numbers.as_float64(array))
            fits = (values == 0) | (values == 1)
            return from_numpy(values == 1, fits), ~fits & ~np.isnan(values)
        case "time" if arrow.is_time(array.type) or pa.types.is_duration(array.type):
            return arrow.from_floats(dates.seconds(array)), None
        case "text" if numeric or arrow.is_time(array.type):
            return text.format_values(_as_learned(array, column.notation)), None
        case "vector" if vectors.is_vector(array.type):
            return vectors.of_size(array, column.size)
    raise RowError(
        f"column {short_repr(column.name)} holds values of type {array.type}, where {noun(column)} is needed.",
        int(arrow.present(array).argmax()),
    )


def _as_learned(array: pa.Array, notation: Notation) -> pa.Array:
    """Return floats or times in the precision and zone that the levels had, since their spelling depends on those."""
    if notation.level_type is None:
        return array
    learned = pa.type_for_alias(notation.level_type)
    if pa.types.is_timestamp(learned):
        learned = pa.timestamp(learned.unit, notation.zone)
    families = (pa.types.is_floating, pa.types.is_timestamp, pa.types.is_time, pa.types.is_duration)
    if any(family(array.type) and family(learned) for family in families):
        with suppress(pa.ArrowInvalid):  # a time with a finer fraction is another level
            return array.cast(learned)
    return array


def noun(column: Column) -> str:
    """Return what a column's values have to be, for a message."""
    return _NOUNS.get(column.kind, f"a list of {column.size} numbers")


def _explain(array: pa.Array, column: Column, row: int) -> str:
    """Return the message for a bad row: what its stored value is, and what the user can do about it."""
    value = array[row].as_py()
    if column.kind == "sparse":
        return f"column {short_repr(column.name)} has {sparse.explain(value)} Correct it, or {SKIP}."
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            return (
                f"column {short_repr(column.name)} has {short_repr(value)}, which is not UTF-8. "
                "Name the encoding of a text file with --encoding, such as `--encoding cp1252`."
            )
    if column.kind == "text":
        marks = f"more than {text.MOST_MARKS} combining marks in a row"
        return f"column {short_repr(column.name)} has {marks}, which is the limit. Correct it, or {SKIP}."
    found = f"column {short_repr(column.name)} has {short_repr(value)}, which is not"
    if column.kind == "number" and str(value).strip(" +-").lower() in ("inf", "infinity"):
        return f"{found} a finite number. Correct it, or {SKIP}."
    ways = [SKIP]
    if column.kind == "time":
        ways.append("describe the dates with --date-format")
    currency = column.notation.currency
    if currency and any(sign != currency and sign in str(value) for sign in numbers.CURRENCIES):
        return f"{found} in {currency} as the column's other amounts are. Convert it, or {SKIP}."
    if column.kind == "number" and numbers.look_like_numbers(arrow.strings([str(value).strip()]))[0]:
        ways.append("name the decimal mark with --decimal")
    last = "leave the column out with --ignore" if column.kind == "vector" else "train with it as --categorical"
    return f"{found} {noun(column)}. Correct it, {', '.join(ways)}, or {last}."
