"""Lines of JSON, parsed all at once by Arrow or one at a time by Python.

Arrow is many times faster, but needs the type of each key in advance, and gives up on a whole chunk at one odd line.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from streamgd.core.arrays import from_entries, from_numpy, with_nans
from streamgd.core.schema import SPARSE
from streamgd.data.formats.jsonl.paths import KeyPath
from streamgd.data.formats.text.records import line_ends
from streamgd.values import arrow


def object_in(line: bytes) -> dict[str, Any] | None:
    """Return the object that a line holds, or None if it holds anything else."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def objects_in(data: bytes) -> list[dict[str, Any]]:
    """Return the objects of the lines that hold one."""
    return [record for record in map(object_in, data.splitlines()) if record is not None]


def read_table(data: bytes, types: Mapping[KeyPath, pa.DataType], other_keys: str = "ignore") -> pa.Table | None:
    """Return these keys as Arrow reads them, or None unless every line is an object whose values have these types.

    With "error" for `other_keys`, a line that has any other key gives None too.
    """
    if SPARSE in types.values():  # Arrow reads no object as a map
        return None
    codes = np.frombuffer(data, np.uint8)
    firsts = codes[np.r_[0, line_ends(codes[:-1]) + 1]] if data else codes
    firsts = firsts[(firsts != ord("\r")) & (firsts != ord("\n"))]
    if not len(firsts) or (firsts != ord("{")).any():
        return None
    with suppress(pa.ArrowInvalid, UnicodeError):
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(pa.schema(_nest_types(types)), unexpected_field_behavior=other_keys),
        )
        if len(table) == len(firsts):  # to Arrow, a line break is a space like any other
            return table
    return None


def _nest_types(types: Mapping[KeyPath, pa.DataType]) -> dict[str, pa.DataType]:
    """Return the keys as nested types. Raises ArrowInvalid if a key is to be both a value and an object."""
    groups: dict[str, dict[KeyPath, pa.DataType]] = {}
    for path, type in types.items():
        groups.setdefault(path[0], {})[path[1:]] = type
    fields = {}
    for name, inner in groups.items():
        own = inner.pop((), pa.null())
        if own != pa.null() and any(type != pa.null() for type in inner.values()):
            raise pa.ArrowInvalid(f"{name} has two types")
        fields[name] = pa.struct(_nest_types(inner)) if inner and own == pa.null() else own
    return fields


def as_maps(structs: pa.Array) -> pa.Array:
    """Return structs of numbers as maps, without the entries that are null or 0."""
    fields = structs.flatten()
    values = np.array([with_nans(field) for field in fields]).reshape(len(fields), len(structs))
    given = np.array([arrow.present(field) for field in fields], bool).reshape(values.shape) & (values != 0)
    rows, keys = np.nonzero(given.T)
    starts = np.append(0, np.cumsum(given.sum(axis=0)))
    return from_entries(starts, arrow.strings(structs.type.names).take(from_numpy(keys.copy())), values[keys, rows])


def column_at(table: pa.Table, path: KeyPath) -> pa.Array:
    """Return the values under a key."""
    array = arrow.as_array(table.column(path[0]))
    for name in path[1:]:
        array = array.flatten()[array.type.get_field_index(name)]
    return array
