"""Python's objects and NumPy's arrays as stored columns, so that a parser can read them as it reads a file's."""

from collections.abc import Mapping
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, from_numpy
from streamgd.values import arrow, sparse
from streamgd.values.cells import Cells


def cells_of_array(values: Array) -> Cells:
    if np.ma.isMaskedArray(values) or values.dtype.kind not in "biufMm" or values.ndim > 2:
        return cells_of_objects(values.tolist())
    if values.ndim == 2:
        return Cells(pa.FixedSizeListArray.from_arrays(cells_of_array(values.ravel()).values, values.shape[1]))
    if values.dtype.kind in "Mm":
        ticks = from_numpy(values.astype(f"{values.dtype.kind}8[us]").view(np.int64), ~np.isnat(values))
        return Cells(ticks.view(pa.timestamp("us") if values.dtype.kind == "M" else pa.duration("us")))
    # A copy, since a generator may fill the same array again while its rows are still waiting.
    native = np.float64 if values.itemsize > 8 else values.dtype.newbyteorder("=")
    return Cells(from_numpy(values.astype(native)))


def cells_of_objects(values: list[Any]) -> Cells:
    """Python objects. Dates, and numbers among words, go by their spelling, as in a CSV file."""
    valid = np.array([not is_missing(value) for value in values], bool)
    given = list(compress(values, valid))
    if not given:
        return Cells(pa.nulls(len(values)))
    cells = _from_given(given)
    return cells._replace(values=arrow.spread(cells.values, valid))


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value)


def _is_map(value: Any) -> bool:
    """pandas holds an Arrow map as a list of its items."""
    return isinstance(value, Mapping | set | frozenset) or (isinstance(value, list) and tuple in map(type, value[:1]))


def _from_given(values: list[Any]) -> Cells:
    types = set(map(type, values))
    if any(issubclass(one, Mapping | set | frozenset | list) for one in types) and any(map(_is_map, values)):
        maps, fits = sparse.python_maps(values)
        if fits.all():
            return Cells(maps)
    if all(issubclass(one, list | tuple | np.ndarray) for one in types):
        offsets = from_numpy(np.cumsum([0, *map(len, values)], dtype=np.int32))
        items = cells_of_objects([item for value in values for item in value]).values
        return Cells(pa.ListArray.from_arrays(offsets, items))
    if all(issubclass(one, Real | np.bool_) for one in types) and (dense := np.array(values)).dtype != object:
        return cells_of_array(dense)
    written = not all(issubclass(one, str) for one in types)
    return Cells(arrow.strings(list(map(str, values))), written, decimal=".")
