"""A stored column as the canonical type of its kind, and what is wrong with the values that do not fit."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, from_numpy, to_numpy, with_nans
from streamgd.errors import RowError
from streamgd.messages import shown
from streamgd.schema import SPARSE, Column
from streamgd.values import arrow, dates, numbers, sparse, text, vectors
from streamgd.values.cells import Cells, Fault
from streamgd.values.missing import stands_for_missing, without_missing

Converted = tuple[pa.Array, Array | None]
"""The canonical values, and which of the stored ones are bad, if any can be."""

_FLOAT, _CODED = pa.float64(), pa.dictionary(pa.int32(), pa.string())
SKIP = "pass --on-bad-rows skip"
NOUNS = {
    "number": "a number",
    "boolean": "true or false",
    "time": "a date or time",
    "text": "text",
    "sparse": "a map or a list of tags",
}


@dataclass(frozen=True)
class Spelling:
    """How a column's numbers and dates are written. What is None, the values at hand have to show."""

    decimal: str | None = None
    day_first: bool | None = None
    date_format: str | None = None
    missing: tuple[str, ...] = ()
    latest_year: int | None = None


def canonical_type(column: Column) -> pa.DataType:
    if column.kind == "vector":
        return pa.list_(pa.float64(), column.size)
    return {"boolean": pa.bool_(), "text": pa.string(), "sparse": SPARSE}.get(column.kind, pa.float64())


def convert(cells: Cells, column: Column, spelling: Spelling) -> tuple[pa.Array, Fault | None]:
    """Raises RowError for what is ambiguous or of another type altogether, since skipping is no cure."""
    if cells.decimal and cells.values.type != _FLOAT:
        spelling = replace(spelling, decimal=cells.decimal)
    if column.kind == "sparse" and sparse.fits(cells.values.type):
        values, bad = sparse.as_sparse(cells.values, spelling.missing)
    else:
        values, bad = _convert(without_missing(cells.values, spelling.missing), cells.written, column, spelling)
    if bad is None or not bad.any():
        return values, None
    return values, Fault(bad, partial(_explain, cells.values, column))


def _convert(array: pa.Array, written: bool, column: Column, spelling: Spelling) -> Converted:
    if array.type == _FLOAT and column.kind == "number":
        return _finite(array) if written else (array, None)
    if array.null_count == len(array):
        return pa.nulls(len(array), canonical_type(column)), None
    if pa.types.is_dictionary(array.type):
        return _from_dictionary(array, written, column, spelling)
    if arrow.is_text(array.type) and column.kind not in ("vector", "sparse"):
        return _from_text(array, written, column, spelling)
    if column.kind == "time" and arrow.is_number(array.type) and not pa.types.is_duration(array.type):
        return _from_text(text.spelt(array), written, column, spelling)
    return _from_typed(array, column)


def _finite(array: pa.Array) -> Converted:
    if np.isfinite(to_numpy(array)).all():
        return array, None
    values = with_nans(array)
    return arrow.from_floats(values), np.isinf(values)


def _from_dictionary(array: pa.Array, written: bool, column: Column, spelling: Spelling) -> Converted:
    dictionary = array.dictionary
    if column.kind != "text":
        plain = dictionary.cast(pa.binary()) if arrow.is_text(dictionary.type) else dictionary
        return _convert(plain.take(array.indices), written, column, spelling)
    levels, bad = _convert(dictionary, written, column, spelling)
    if bad is not None:
        bad = arrow.true(from_numpy(bad).take(array.indices))
    if levels.null_count or not (levels is dictionary or levels.equals(dictionary)):
        return text.with_levels(array.indices, levels), bad
    if array.type == _CODED:
        return array, bad
    return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), levels, safe=False), bad


def _from_text(array: pa.Array, written: bool, column: Column, spelling: Spelling) -> Converted:
    words, undecodable = text.as_strings(array)
    if column.kind == "text":
        return words if text.are_levels(words) else text.levels(text.trimmed(words)), undecodable
    words = text.without_missing_words(words)
    if column.kind == "boolean":
        values = text.booleans(words)
    elif column.kind == "number":
        values = arrow.from_floats(_numbers(words, column, spelling))
    else:
        values = arrow.from_floats(_times(words, column, spelling))
    bad = arrow.present(words) & ~arrow.present(values)
    if spelling.missing and column.kind != "boolean":  # the same value in another spelling, such as -999,00
        values = arrow.without(values, stands_for_missing(values, spelling.missing, column.kind == "time"))
    return values, bad if undecodable is None else bad | undecodable


def _numbers(words: pa.Array, column: Column, spelling: Spelling) -> Array:
    decimal = spelling.decimal or numbers.decimal_mark(words)
    if decimal is None:
        advice = "which may have a decimal mark or a thousands separator. Pass --decimal . or --decimal ,"
        _refuse_any(numbers.ambiguous(words), words, column, f"{advice} to name the decimal mark.")
    return numbers.parse_numbers(words, decimal)


def _times(words: pa.Array, column: Column, spelling: Spelling) -> Array:
    def parse(day_first: bool | None, latest_year: int | None) -> Array:
        return dates.parse_times(words, day_first, spelling.date_format, latest_year)

    values = parse(spelling.day_first, spelling.latest_year)
    unread = np.isnan(values) & arrow.present(words)
    if not unread.any():
        return values
    day_first = dates.is_day_first(words) if spelling.day_first is None else spelling.day_first
    if day_first != spelling.day_first:
        values = parse(day_first, spelling.latest_year)
    if spelling.latest_year is None:
        advice = (
            "whose year may be in either century. Name the last year that two digits can stand for, "
            f"such as --latest-year {dates.SPREADSHEET_LATEST} for the past or --latest-year 2099 for the future."
        )
        _refuse_any(np.isnan(values) & ~np.isnan(parse(day_first, dates.POSIX_LATEST)), words, column, advice)
    if day_first is None:
        advice = "which may have the day or the month first. Pass --date-format %d/%m/%Y or %m/%d/%Y."
        _refuse_any(unread & dates.ambiguous(words), words, column, advice)
    return values


def _refuse_any(rows: Array, words: pa.Array, column: Column, advice: str) -> None:
    if rows.any():
        row = int(rows.argmax())
        raise RowError(f"column {shown(column.name)} has {shown(words[row].as_py())}, {advice}", row)


def _from_typed(array: pa.Array, column: Column) -> Converted:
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
        case "time" if arrow.is_time(array.type):
            return arrow.from_floats(dates.seconds(array)), None
        case "text" if numeric or arrow.is_time(array.type):
            return text.spelt(array), None
        case "vector" if vectors.is_vector(array.type):
            return vectors.of_size(array, column.size)
    raise RowError(
        f"column {shown(column.name)} holds values of type {array.type}, where {_noun(column)} is needed.",
        int(arrow.present(array).argmax()),
    )


def _noun(column: Column) -> str:
    return NOUNS.get(column.kind, f"a list of {column.size} numbers")


def _explain(array: pa.Array, column: Column, row: int) -> str:
    value = array[row].as_py()
    if column.kind == "sparse":
        return f"column {shown(column.name)} has {sparse.explain(value)} Correct it, or {SKIP}."
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            return (
                f"column {shown(column.name)} has {shown(value)}, which is not UTF-8. "
                "Name the encoding of a text file with --encoding, such as --encoding cp1252."
            )
    found = f"column {shown(column.name)} has {shown(value)}, which is not"
    if column.kind == "number" and str(value).strip(" +-").lower() in ("inf", "infinity"):
        return f"{found} a finite number. Correct it, or {SKIP}."
    ways = [SKIP]
    if column.kind == "time":
        ways.append("describe the dates with --date-format")
    if column.kind == "number" and numbers.look_like_numbers(arrow.strings([str(value).strip()]))[0]:
        ways.append("name the decimal mark with --decimal")
    last = "leave the column out with --ignore" if column.kind == "vector" else "train with it as --categorical"
    return f"{found} {_noun(column)}. Correct it, {', '.join(ways)}, or {last}."
