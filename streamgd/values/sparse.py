"""Converts maps, lists of tags and Spark's long vectors to sparse columns, whose rows hold names with numbers.

A tag is an entry with the value 1, and a map's key with a text value is the tag `key=value`. The parser uses
`as_sparse` for Arrow arrays, and events use `python_entries`, which follows the same rules.
"""

from collections.abc import Container, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_entries, from_numpy, from_strings, to_entries, to_numpy
from streamgd.core.messages import short_repr
from streamgd.core.schema import LARGEST, PADDING, SPARSE
from streamgd.values import arrow, numbers, text, vectors
from streamgd.values.missing import without_missing


def is_sparse(type: pa.DataType) -> bool:
    """Return whether a type is a map or a list of tags. Polars and some databases give a map as a list of structs."""
    if not (pa.types.is_map(type) or arrow.is_list(type)):
        return False
    item = type.field(0).type
    if pa.types.is_map(type) or (pa.types.is_struct(item) and item.names == ["key", "value"]):
        return all(arrow.is_text(f.type) or arrow.is_number(f.type) or f.type in (pa.bool_(), pa.null()) for f in item)
    return arrow.is_text(item)


def fits(type: pa.DataType) -> bool:
    """Return whether a column that is known to be sparse may have this type.

    Lists that are all empty have no item type.
    """
    return is_sparse(type) or vectors.is_spark_vector(type) or (arrow.is_list(type) and type.value_type == pa.null())


def as_sparse(array: pa.Array, missing: tuple[str, ...]) -> tuple[pa.Array, Array | None]:
    """Return the canonical values, and a mask of the bad rows, if any can be.

    Missing entries and zeros may be dropped.
    """
    if array.type == SPARSE and not (missing or array.null_count or array.items.null_count):
        values = to_entries(array)[2]
        if values.min(initial=0) >= -LARGEST and values.max(initial=0) <= LARGEST:
            return array, None
    counts, names, amounts, bad = _flatten_entries(array, missing)
    row_of = np.repeat(np.arange(len(array)), counts)
    names, undecodable = _as_text(names)
    values, kept = to_numpy(amounts), arrow.present(amounts) & arrow.present(names)
    bad[row_of[kept & ~(np.abs(values) <= LARGEST)]] = True
    if undecodable is not None:
        bad[row_of[undecodable]] = True
    kept &= (values != 0) & ~bad[row_of]
    starts = np.append(0, np.cumsum(np.bincount(row_of[kept], minlength=len(array))))
    return from_entries(starts, names.filter(from_numpy(kept)), values[kept]), bad


def _flatten_entries(array: pa.Array, missing: tuple[str, ...]) -> tuple[Array, pa.Array, pa.Array, Array]:
    """Return the number of entries in each row, all names, all numbers, and a mask of the malformed rows."""
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(array.type.field(0)))
    if vectors.is_vector(array.type):
        counts, places, values, valid = vectors.entries(without_missing(array, missing))
        return counts, from_numpy(places), values, ~valid
    counts = np.nan_to_num(vectors.sizes(array)).astype(np.int64)
    items, bad = array.flatten(), np.zeros(len(array), bool)
    ones = from_numpy(np.ones(len(items)))
    if not pa.types.is_struct(items.type):
        return counts, without_missing(items, missing), ones, bad
    names, values = items.flatten()
    values = without_missing(values, missing)
    if not (arrow.is_text(values.type) or values.type == pa.null()):
        return counts, names, numbers.as_float64(values), bad
    parts = [_as_text(part)[0] for part in (names, values)]
    return counts, arrow.compute().binary_join_element_wise(*parts, from_strings(["="])[0]), ones, bad


def _as_text(names: pa.Array) -> tuple[pa.Array, Array | None]:
    """Return names of any type as strings, and a mask of those that are not UTF-8, if any."""
    if pa.types.is_dictionary(names.type):
        plain = names.dictionary.cast(pa.binary()) if arrow.is_text(names.type) else names.dictionary
        names = plain.take(names.indices)
    return text.as_strings(names) if arrow.is_text(names.type) else (text.format_values(names), None)


def python_entries(row: Any, missing: Container[Any] = ()) -> list[tuple[str, float]] | None:
    """Return the entries of a dict, a list of its items or a list of tags, or None if the row is something else.

    Those that are missing or 0 are left out.
    """
    if isinstance(row, Mapping):
        row = row.items()
    elif isinstance(row, set | frozenset):
        row = sorted(row, key=str)  # the order of a sum decides its last bit
    elif not (isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim)):
        return None
    entries = []
    for item in row:
        is_pair = isinstance(item, tuple) and len(item) == 2
        value = item[1] if is_pair else item
        if isinstance(value, str):
            if value.strip(PADDING) not in missing:
                entries.append((f"{_format_key(item[0])}={value}" if is_pair else str(value), 1.0))
        elif is_pair and isinstance(value, float | int | Real | Decimal | np.bool_):
            if (amount := numbers.as_float(value)) and amount not in missing:
                entries.append((_format_key(item[0]), amount))
        elif value is not None:
            return None
    return entries


def _format_key(key: Any) -> str:
    """Return a dict's key as text, the same as for the key of an Arrow map."""
    if isinstance(key, str | np.integer | tuple) or (type(key) is int and abs(key) <= LARGEST):
        return str(key)
    try:
        return str(_as_text(arrow.as_array(pa.array([key])))[0][0].as_py())
    except (pa.ArrowException, OverflowError, TypeError):
        return short_repr(key) if isinstance(key, int) else str(key)


def python_maps(rows: Sequence[object]) -> tuple[pa.Array, Array]:
    """Return dicts or lists of tags as an array of maps, and a mask of the rows that are such, or None."""
    found = [[] if row is None else python_entries(row) for row in rows]
    entries = [entry for row in found for entry in row or ()]
    starts = np.cumsum([0, *(len(row or ()) for row in found)])
    maps = from_entries(starts, from_strings([name for name, _ in entries]), np.array([x for _, x in entries], float))
    return maps, np.array([row is not None for row in found], bool)


def explain(value: object) -> str:
    """Return what is wrong with a bad row's value, as the end of a sentence."""
    entries = value if isinstance(value, list) else []
    for entry in entries:
        if not isinstance(entry, dict | tuple):
            continue
        name, amount = entry.values() if isinstance(entry, dict) else entry
        if isinstance(amount, float) and not abs(amount) <= LARGEST:
            return f"{amount:g} for {short_repr(name)}, but an entry must be a finite number of at most {LARGEST:g}."
    return f"{short_repr(value)}, but entries must be finite numbers, with names in UTF-8 or indices in range."
