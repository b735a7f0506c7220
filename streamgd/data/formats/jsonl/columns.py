"""Dicts as columns, for lines that Python has parsed and for rows that a program gives.

Single values are judged by how they are written, as in a CSV file, since JSON has no dates and writers differ on "7"
and 7. Lists and maps keep their structure.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy
from streamgd.core.messages import short_repr
from streamgd.core.schema import SPARSE, Kind
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.jsonl.keys import KeysByColumn
from streamgd.data.formats.jsonl.parse import column_at, read_table
from streamgd.data.formats.jsonl.paths import LISTS, DictRow, KeyPath, column_name, values_at
from streamgd.data.formats.jsonl.types import FLOAT, VECTOR
from streamgd.values import arrow, sparse, text
from streamgd.values.numbers import as_float
from streamgd.values.objects import column_of_objects, is_missing, spellings
from streamgd.values.stored import Fault, StoredColumn


def columns_of(rows: Sequence[DictRow], column_keys: KeysByColumn, wanted: Wanted, decimal: str | None) -> RawTable:
    """Return the wanted columns of these rows. `decimal` is the mark of numbers in strings, if it is settled."""
    present = set(chain.from_iterable(rows))
    columns, faults = {}, []
    for name, types in column_keys.items():
        found = {path: values_at(rows, path) for path in types if path[0] in present}
        if not found:
            columns[name] = StoredColumn(pa.nulls(len(rows), _column_type(types)), written=True, decimal=".")
            continue
        values, *others = found.values()
        for other in others:
            values = [theirs if ours is None else ours for ours, theirs in zip(values, other, strict=True)]
        if others:
            given = np.array([[value is not None for value in own] for own in found.values()])
            faults.append(Fault(given.sum(axis=0) > 1, partial(_explain_twice, list(found), given)))
        type = _column_type(types)
        if pa.types.is_nested(type):
            array, fits = _nested_column(values, type)
            columns[name] = StoredColumn(array)
            faults.append(Fault(~fits, partial(_explain_wrong_type, name, values, type)))
        else:
            columns[name] = _scalar_column(values, wanted[name], decimal)
    return RawTable(columns, len(rows), [fault for fault in faults if fault.rows.any()])


def _column_type(types: Mapping[KeyPath, pa.DataType]) -> pa.DataType:
    """Return the type of a column's lists or maps, or that of strings if it has single values."""
    return next(filter(pa.types.is_nested, types.values()), pa.string())


def _explain_twice(paths: list[KeyPath], given: Array, row: int) -> str:
    """Return the message for a row with a value under two keys of one column. `given[key, row]` marks the values."""
    first, second, *_ = (path for path, has in zip(paths, given[:, row], strict=True) if has)
    name = short_repr(column_name(first))
    if column_name(first) == column_name(second):
        return f"{name} is both a key and a key inside an object. Rename one, or leave it out with --ignore."
    return (
        f"there are values for {name} and {short_repr(column_name(second))}, which are one column in the other rows. "
        "Correct it, name both in --features, or pass `--on-bad-rows skip`."
    )


def _explain_wrong_type(name: str, values: list[Any], type: pa.DataType, row: int) -> str:
    """Return the message for a row whose value does not fit its column of lists or maps."""
    usual = "names with numbers" if type == SPARSE else "lists"
    return (
        f"column {short_repr(name)} has {short_repr(values[row])}, where other rows have {usual}. "
        "Correct it, pass `--on-bad-rows skip`, or leave the column out with --ignore."
    )


def as_written_column(array: pa.Array, kind: Kind | None, decimal: str | None) -> StoredColumn:
    """Return a column of JSON's values, of any one type, as a text file would have it."""
    if pa.types.is_nested(array.type) or (array.type == pa.bool_() and kind in ("number", "boolean", "text")):
        return StoredColumn(array)
    if array.type == pa.string():
        return StoredColumn(array.view(pa.binary()), written=True, decimal=decimal)  # it may not be UTF-8
    if not (kind == "number" and array.type == FLOAT):
        array = text.format_values(array)
    return StoredColumn(array, written=True, decimal=".")


def _scalar_column(values: list[Any], kind: Kind | None, decimal: str | None) -> StoredColumn:
    """Return a column of single values, written as if Arrow had read each of them from JSON."""
    types = set(map(type, values)) - {NoneType}
    if types <= {str}:
        return as_written_column(arrow.strings(values), kind, decimal)
    if types == {bool}:
        return as_written_column(column_of_objects(values).values, kind, decimal)
    if types == {float} or (kind == "number" and types <= {int, float}):
        with suppress(OverflowError):
            return as_written_column(_as_floats(values), kind, decimal)
    if types == {int}:
        with suppress(ValueError):  # Python spells no integer of over 4,300 digits
            digits = [None if value is None else str(value) for value in values]
            return as_written_column(arrow.strings(digits), kind, ".")
    if not any(issubclass(one, (str, int, float, Mapping, *LISTS)) for one in types):
        return column_of_objects(values)
    if kind == "number":
        return as_written_column(arrow.strings(list(map(_format_among_strings, values))), kind, decimal)
    return StoredColumn(spellings(values, _format_value), written=True, decimal=".")


def _format_among_strings(value: Any) -> str | None:
    """Return a number that stands among strings in a spelling that needs no decimal mark: 1.25 is 125e-2."""
    is_number = isinstance(value, float | bool | Decimal | np.floating | np.bool_)
    number = as_float(value) if is_number else math.nan
    if not math.isfinite(number):
        return _format_value(value)
    digits, exponent = f"{number:.16e}".split("e")
    return f"{digits.replace('.', '')}e{int(exponent) - 16}"


def _as_floats(values: Any) -> pa.Array:
    """Return numbers as an Arrow array, with null for None and NaN."""
    numbers = np.array(values, float)
    return from_numpy(numbers, ~np.isnan(numbers))


def _format_value(value: Any) -> str | None:
    """Return the spelling of a value, or None if it is missing."""
    if isinstance(value, str):
        return value
    try:
        if isinstance(value, bool | dict | list):
            return json.dumps(value, default=_to_json_value)
        return None if is_missing(value) else str(value)
    except (ValueError, TypeError, RecursionError):
        return short_repr(value)


def _to_json_value(value: Any) -> Any:
    """Return a value that JSON has no spelling for as one that it has."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)


def _nested_column(values: list[Any], type: pa.DataType) -> tuple[pa.Array, Array]:
    """Return a column of lists or maps, and which of its values are of this type or missing."""
    values = [value if isinstance(value, (dict, list)) or not is_missing(value) else None for value in values]
    if type == SPARSE:
        return sparse.python_maps(values)
    read: Callable[[list[Any]], pa.Array | None] = (
        _as_vectors if type == VECTOR else partial(_convert_through_json, type)
    )
    fits = np.ones(len(values), bool)

    def convert(first: int, end: int) -> list[pa.Array]:
        """Convert some of the values. If that fails, halve them until those that do not fit stand alone."""
        if (array := read(values[first:end])) is not None:
            return [array]
        if end - first > 1:
            return convert(first, (first + end) // 2) + convert((first + end) // 2, end)
        fits[first] = False
        return [pa.nulls(1, type)]

    return pa.concat_arrays(convert(0, len(values))), fits


def _as_vectors(values: list[Any]) -> pa.Array | None:
    """Return lists of numbers as a column, or None if a value is something else."""
    given = [value for value in values if value is not None]
    if all(isinstance(value, LISTS) for value in given):
        with suppress(ValueError, TypeError, OverflowError):
            items = np.concatenate([np.zeros(0), *(np.asarray(value, float) for value in given)])
            offsets = from_numpy(np.cumsum([0, *map(len, given)], dtype=np.int32))
            present = np.array([value is not None for value in values])
            return arrow.scatter(pa.ListArray.from_arrays(offsets, _as_floats(items)), present)
    return None


def _convert_through_json(type: pa.DataType, values: list[Any]) -> pa.Array | None:
    """Return values of any nested type as a column, or None. `pa.array` would take a string for a list of letters."""
    lines = "\n".join(str(_format_value({"value": value})) for value in values)
    table = read_table(lines.encode(errors="replace"), {("value",): type})
    return None if table is None else column_at(table, ("value",))
