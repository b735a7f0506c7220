"""Dicts as columns. Single values go by their spelling, since JSON has no dates and writers differ on "7" and 7."""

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
from streamgd.core.messages import shown
from streamgd.core.schema import SPARSE, Kind
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.jsonl.keys import FLOAT, LISTS, VECTOR, DictRow, KeyPath, name_of, values_at
from streamgd.data.formats.jsonl.parse import column_at, read_table
from streamgd.values import arrow, sparse, text
from streamgd.values.numbers import as_float
from streamgd.values.objects import column_of_objects, is_missing, spellings
from streamgd.values.stored import Fault, StoredColumn

Sources = Mapping[str, Mapping[KeyPath, pa.DataType]]
"""For each column, the keys under which it may have its value, and their types."""


def columns_of(records: Sequence[DictRow], sources: Sources, wanted: Wanted, decimal: str | None) -> RawTable:
    """Return the wanted columns of these rows. `decimal` is the mark of numbers in strings, if it is settled."""
    present = set(chain.from_iterable(records))
    columns, faults = {}, []
    for name, types in sources.items():
        found = {path: values_at(records, path) for path in types if path[0] in present}
        if not found:
            columns[name] = StoredColumn(pa.nulls(len(records), _stored(types)), written=True, decimal=".")
            continue
        values, *others = found.values()
        for other in others:
            values = [theirs if ours is None else ours for ours, theirs in zip(values, other, strict=True)]
        if others:
            given = np.array([[value is not None for value in own] for own in found.values()])
            faults.append(Fault(given.sum(axis=0) > 1, partial(_explain_twice, list(found), given)))
        if pa.types.is_nested(type := _stored(types)):
            array, fits = _nested(values, type)
            columns[name] = StoredColumn(array)
            faults.append(Fault(~fits, partial(_explain_other, name, values, type)))
        else:
            columns[name] = _single(values, wanted[name], decimal)
    return RawTable(columns, len(records), [fault for fault in faults if fault.rows.any()])


def _stored(types: Mapping[KeyPath, pa.DataType]) -> pa.DataType:
    """Return the type of a column's lists or maps, or that of strings if it has single values."""
    return next(filter(pa.types.is_nested, types.values()), pa.string())


def _explain_twice(paths: list[KeyPath], given: Array, row: int) -> str:
    first, second, *_ = (path for path, has in zip(paths, given[:, row], strict=True) if has)
    name = shown(name_of(first))
    if name_of(first) == name_of(second):
        return f"{name} is both a key and a key inside an object. Rename one, or leave it out with --ignore."
    return (
        f"there are values for {name} and {shown(name_of(second))}, which are one column in the other rows. "
        "Correct it, name both in --features, or pass --on-bad-rows skip."
    )


def _explain_other(name: str, values: list[Any], type: pa.DataType, row: int) -> str:
    usual = "names with numbers" if type == SPARSE else "lists"
    return (
        f"column {shown(name)} has {shown(values[row])}, where other rows have {usual}. "
        "Correct it, pass --on-bad-rows skip, or leave the column out with --ignore."
    )


def as_cells(array: pa.Array, kind: Kind | None, decimal: str | None) -> StoredColumn:
    """Return a column of JSON's values, of any one type, as a text file would have it."""
    if pa.types.is_nested(array.type) or (array.type == pa.bool_() and kind in ("number", "boolean", "text")):
        return StoredColumn(array)
    if array.type == pa.string():
        return StoredColumn(array.view(pa.binary()), written=True, decimal=decimal)  # it may not be UTF-8
    return StoredColumn(
        array if kind == "number" and array.type == FLOAT else text.format_values(array), written=True, decimal="."
    )


def _single(values: list[Any], kind: Kind | None, decimal: str | None) -> StoredColumn:
    """Return a column of single values, spelt as if Arrow had read each of them from JSON."""
    types = set(map(type, values)) - {NoneType}
    if types <= {str}:
        return as_cells(arrow.strings(values), kind, decimal)
    if types == {bool}:
        return as_cells(column_of_objects(values).values, kind, decimal)
    if types == {float} or (kind == "number" and types <= {int, float}):
        with suppress(OverflowError):
            return as_cells(_floats(values), kind, decimal)
    if types == {int}:
        with suppress(ValueError):  # Python spells no integer of over 4,300 digits
            return as_cells(arrow.strings([None if value is None else str(value) for value in values]), kind, ".")
    if not any(issubclass(one, (str, int, float, Mapping, *LISTS)) for one in types):
        return column_of_objects(values)
    if kind == "number":
        return as_cells(arrow.strings(list(map(_number_word, values))), kind, decimal)
    return StoredColumn(spellings(values, _word), written=True, decimal=".")


def _number_word(value: Any) -> str | None:
    """Return a number that stands among strings in a spelling that needs no decimal mark: 1.25 is 125e-2."""
    is_number = isinstance(value, float | bool | Decimal | np.floating | np.bool_)
    if not (is_number and math.isfinite(number := as_float(value))):
        return _word(value)
    digits, exponent = f"{number:.16e}".split("e")
    return f"{digits.replace('.', '')}e{int(exponent) - 16}"


def _floats(values: Any) -> pa.Array:
    numbers = np.array(values, float)
    return from_numpy(numbers, ~np.isnan(numbers))


def _word(value: Any) -> str | None:
    """Return the spelling of a value, or None if it is missing."""
    if isinstance(value, str):
        return value
    try:
        if isinstance(value, bool | dict | list):
            return json.dumps(value, default=_plain)
        return None if is_missing(value) else str(value)
    except (ValueError, TypeError, RecursionError):
        return shown(value)


def _plain(value: Any) -> Any:
    """Return a value that JSON has no spelling for as one that it has."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)


def _nested(values: list[Any], type: pa.DataType) -> tuple[pa.Array, Array]:
    """Return a column of lists or maps, and which of its values are of this type or missing."""
    values = [value if isinstance(value, (dict, list)) or not is_missing(value) else None for value in values]
    if type == SPARSE:
        return sparse.python_maps(values)
    read: Callable[[list[Any]], pa.Array | None] = _vectors if type == VECTOR else partial(_through_json, type)
    fits = np.ones(len(values), bool)

    def bisected(first: int, end: int) -> list[pa.Array]:
        if (array := read(values[first:end])) is not None:
            return [array]
        if end - first > 1:
            return bisected(first, (first + end) // 2) + bisected((first + end) // 2, end)
        fits[first] = False
        return [pa.nulls(1, type)]

    return pa.concat_arrays(bisected(0, len(values))), fits


def _vectors(values: list[Any]) -> pa.Array | None:
    """Return lists of numbers as a column, or None if a value is something else."""
    given = [value for value in values if value is not None]
    if all(isinstance(value, LISTS) for value in given):
        with suppress(ValueError, TypeError, OverflowError):
            items = np.concatenate([np.zeros(0), *(np.asarray(value, float) for value in given)])
            offsets = from_numpy(np.cumsum([0, *map(len, given)], dtype=np.int32))
            present = np.array([value is not None for value in values])
            return arrow.scatter(pa.ListArray.from_arrays(offsets, _floats(items)), present)
    return None


def _through_json(type: pa.DataType, values: list[Any]) -> pa.Array | None:
    """Return values of any nested type as a column, or None. `pa.array` would take a string for a list of letters."""
    lines = "\n".join(str(_word({"value": value})) for value in values)
    table = read_table(lines.encode(errors="replace"), {("value",): type})
    return None if table is None else column_at(table, ("value",))
