"""Converts Python's objects and NumPy's arrays to stored columns, which the parser then reads as it reads a file's.

Tables in memory, lists of dicts and the unusual values of events come this way.
"""

import datetime as dt
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import compress
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy
from streamgd.values import arrow, sparse, text
from streamgd.values.stored import StoredColumn
from streamgd.values.vectors import SPARK_VECTOR

_ARROW_TYPED = (dt.date, dt.time, dt.timedelta, Decimal, bytes)
"""A list of one of these is left to `pa.array`."""
_IMMUTABLE = {str, int, float, bool, type(None)}


def column_of_array(values: Array) -> StoredColumn:
    """Return a NumPy array as a column. With two dimensions, it is a column of vectors."""
    if np.ma.isMaskedArray(values) or values.dtype.kind not in "biufMm" or values.ndim > 2:
        return column_of_objects(values.tolist())
    if values.ndim == 2:
        return StoredColumn(pa.FixedSizeListArray.from_arrays(column_of_array(values.ravel()).values, values.shape[1]))
    if values.dtype.kind in "Mm":
        ticks = from_numpy(values.astype(f"{values.dtype.kind}8[us]").view(np.int64), ~np.isnat(values))
        return StoredColumn(ticks.view(pa.timestamp("us") if values.dtype.kind == "M" else pa.duration("us")))
    # A copy, since a generator may fill the same array again while its rows are still waiting.
    native = np.float64 if values.itemsize > 8 else values.dtype.newbyteorder("=")
    return StoredColumn(from_numpy(values.astype(native)))


def column_of_objects(values: list[Any]) -> StoredColumn:
    """Return a list of Python's objects as a column. Values of several types go by their spelling, as in a CSV file."""
    if np.ndarray in set(map(type, values)):
        values = [value[()] if type(value) is np.ndarray else value for value in values]  # np.array(1) is a number
    valid = np.array([not is_missing(value) for value in values], bool)
    given = list(compress(values, valid))
    if not given:
        return StoredColumn(pa.nulls(len(values)))
    stored = _column_of_present(given)
    return stored._replace(values=arrow.scatter(stored.values, valid))


def is_missing(value: Any) -> bool:
    """Return whether a value is None, or a NaN of any type: of floats, decimals, times or pandas."""
    if isinstance(value, str | int | list | tuple | np.ndarray):
        return False
    try:
        return value is None or bool(value != value)
    except (TypeError, ArithmeticError):  # pandas.NA and Decimal("sNaN") refuse to be compared
        return True
    except ValueError:  # a whole column
        return False


def copy_row(value: Any, depth: int = 64) -> Any:
    """Return a row with copies of all the dicts, lists and arrays in it, since a generator may fill those again.

    `depth` ends the copying of a row that contains itself.
    """
    if isinstance(value, dict) and depth:
        return {key: one if type(one) in _IMMUTABLE else copy_row(one, depth - 1) for key, one in value.items()}
    if isinstance(value, list) and depth:
        return [one if type(one) in _IMMUTABLE else copy_row(one, depth - 1) for one in value]
    return value.copy() if isinstance(value, set | np.ndarray) else value


def is_spark_vector(value: Any) -> bool:
    """Return whether a value is a dict with the fields of Spark's vector."""
    return isinstance(value, Mapping) and "type" in value and isinstance(value.get("values"), list | np.ndarray)


def is_map(value: Any) -> bool:
    """Return whether a value is a dict, a set, or a list of items, as which pandas holds an Arrow map."""
    if isinstance(value, list):
        return bool(value) and type(value[0]) is tuple
    return isinstance(value, Mapping | set | frozenset)


def _column_of_present(values: list[Any]) -> StoredColumn:
    """Return objects of which none is missing as a column: of the one Arrow type that fits all, or else text."""
    types = set(map(type, values))
    if all(map(is_spark_vector, values)):
        with suppress(pa.ArrowException):
            return StoredColumn(pa.array(values, SPARK_VECTOR))
    if any(issubclass(one, Mapping | set | frozenset | list) for one in types) and any(map(is_map, values)):
        maps, fits = sparse.python_maps(values)
        if fits.all():
            return StoredColumn(maps)
    if all(issubclass(one, list | tuple | np.ndarray) for one in types):
        offsets = from_numpy(np.cumsum([0, *map(len, values)], dtype=np.int32))
        items = column_of_objects([item for value in values for item in value]).values
        return StoredColumn(pa.ListArray.from_arrays(offsets, items))
    if types <= {np.datetime64} or types <= {np.timedelta64}:
        return column_of_array(np.array(values))
    if all(issubclass(one, Real | np.bool_) for one in types) and _is_exact(dense := np.array(values), types):
        return column_of_array(dense)
    if all(one.__name__ == "Period" for one in types):  # pandas stores these by their numbers
        return column_of_array(np.array([value.ordinal for value in values]))
    if all(issubclass(one, str) for one in types):
        return StoredColumn(arrow.strings(values))
    if any(all(issubclass(one, kind) for one in types) for kind in _ARROW_TYPED) and _are_alike(values):
        with suppress(pa.ArrowException, ArithmeticError, TypeError):
            return StoredColumn(arrow.as_array(pa.array(values)))
    return StoredColumn(spellings(values, _format_value), written=True, decimal=".")


def spellings(values: list[Any], spell: Callable[[Any], str | None]) -> pa.Array:
    """Return values of several types as text: floats and decimals as in a column of their own, others by `spell`."""
    words = list(map(spell, values))
    for kind in set(map(type, values)):
        if issubclass(kind, float | np.floating | Decimal):
            rows = [n for n, value in enumerate(values) if type(value) is kind and not is_missing(value)]
            own = [values[n] for n in rows]
            with suppress(pa.ArrowException, ArithmeticError, TypeError):
                typed = pa.array(own) if issubclass(kind, Decimal) else column_of_array(np.array(own)).values
                for n, word in zip(rows, text.format_values(typed).to_pylist(), strict=True):
                    words[n] = word
    return arrow.strings(words)


def _is_exact(dense: Array, types: set[type]) -> bool:
    """Return whether NumPy has kept every digit. It makes floats of integers from 2^63 that stand beside others."""
    whole = all(issubclass(one, Integral) for one in types)
    return dense.dtype != object and not (whole and dense.dtype.kind == "f")


def _are_alike(values: list[Any]) -> bool:
    """Return whether Arrow can hold them in one type. It would cut a time that follows a date down to its day."""
    return len({isinstance(value, dt.datetime) for value in values}) == 1


def _format_value(value: Any) -> str:
    """Return a value among others of another type as a text file would have it."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    try:
        return str(value)
    except ValueError:  # Python spells no integer of over 4,300 digits
        return "inf"
