"""The Arrow type of the values under one key, and the type in which to read them.

`keys.py` asks this for each key of a sample.
"""

from collections.abc import Mapping
from decimal import Decimal
from itertools import filterfalse
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.schema import SPARSE, Kind
from streamgd.data.formats.jsonl.paths import LISTS, MAX_DEPTH, DictRow, column_name, only_objects, values_by_key
from streamgd.values import vectors
from streamgd.values.objects import is_missing

NULL, FLOAT, VECTOR, EMPTY_LIST = pa.null(), pa.float64(), pa.list_(pa.float64()), pa.list_(pa.null())
NUMBER_TYPES = [pa.int64(), pa.uint64(), FLOAT]
"""The types of a number, in the order in which a column widens."""
MAX_EXACT_INTEGER = 2**53
"""A float64 holds every integer below this."""


def infer_type(values: list[Any], depth: int = 0) -> pa.DataType:
    """Return the type that the first of these values shows, wide enough for all their numbers.

    `depth` counts the lists and objects that they lie in, within one column.
    """
    first = next(filterfalse(is_missing, values), None)
    if first is None or depth > MAX_DEPTH:
        return NULL
    if isinstance(first, bool | np.bool_):
        return pa.bool_()
    if isinstance(first, int | float | np.number | Decimal):
        return _number_type(values, depth)
    if isinstance(first, Mapping) and has_spark_fields(first):
        return vectors.SPARK_VECTOR
    if isinstance(first, Mapping) and depth:
        fields = values_by_key(only_objects(values))
        return pa.struct({column_name((key,)): infer_type(own, depth + 1) for key, own in fields.items()})
    if _is_list(first):
        items = [item for value in values if _is_list(value) for item in value]
        are_pairs = items and isinstance(items[0], tuple)  # as Arrow and pandas give a map
        return SPARSE if are_pairs else pa.list_(infer_type(items, depth + 1))
    if isinstance(first, Mapping | set | frozenset):
        return SPARSE
    return pa.string()


def _is_list(value: Any) -> bool:
    """Return whether a value is a list, a tuple, or an array that is no scalar."""
    return isinstance(value, LISTS) and getattr(value, "ndim", 1) > 0


def has_spark_fields(value: DictRow) -> bool:
    """Return whether an object has just the keys with which Spark writes a vector."""
    return {"type", "values"} <= value.keys() <= set(vectors.SPARK_VECTOR.names)


def _number_type(values: list[Any], depth: int) -> pa.DataType:
    """Return the narrowest type of number. Inside a list, only identifiers stay integers."""
    if float in set(map(type, values)):
        return FLOAT
    integers = [value for value in values if type(value) is int]
    low, high = min(integers, default=0), max(integers, default=0)
    if depth and max(-low, high) < MAX_EXACT_INTEGER:
        return FLOAT
    if low >= -(2**63) and high < 2**63:
        return pa.int64()
    return pa.uint64() if low >= 0 and high < 2**64 else FLOAT


def type_to_read(type: pa.DataType, kind: Kind | None) -> pa.DataType:
    """Return the type in which to read a key, from the type that it has shown and the kind that it will become."""
    if kind == "number" and type in (NULL, *NUMBER_TYPES):
        return FLOAT
    if kind == "vector" and type != vectors.SPARK_VECTOR:
        return VECTOR
    if type == EMPTY_LIST or (kind == "sparse" and not pa.types.is_nested(type)):
        return SPARSE
    return pa.string() if type == NULL else type
