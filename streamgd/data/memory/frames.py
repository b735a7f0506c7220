"""Wraps a table of any library as a `Frame`, which gives its columns as Arrow arrays.

A column is converted only when it is asked for, and without a copy where it can be. `tables.py` reads frames.
"""

import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.batches.buffers import allocate
from streamgd.core.arrays import Array, from_numpy
from streamgd.core.errors import DataError, UsageError
from streamgd.core.messages import short_repr
from streamgd.core.schema import name_key
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.memory import matrices
from streamgd.data.pandas_metadata import PandasMetadata
from streamgd.values import arrow, sparse
from streamgd.values.objects import column_of_array, column_of_objects, is_map, is_missing
from streamgd.values.stored import StoredColumn

_ENTRY_BYTES = 20  # about what an entry of a sparse matrix takes with its name
_NEIGHBOURS, _CACHED_ROWS = 32, 512  # the columns and rows of a tile of an array that stays in the cache


class Frame(NamedTuple):
    """A table in memory, or some dict rows."""

    names: list[str]
    rows: int
    read: Callable[[Wanted, slice], RawTable]
    """Returns some columns of some rows."""
    index_names: tuple[str, ...] = ()
    """The columns that are a row index."""
    nested_bytes: int = 0
    """About what its sparse columns or its dicts take, as far as that is cheap to tell."""
    first_row: int | None = None
    """For dict rows, how many have come before these."""


def is_table(data: Any) -> bool:
    """Return whether this is a whole table, as opposed to a stream of them."""
    if isinstance(data, Mapping | np.ndarray) or matrices.is_matrix(data):
        return True
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "__len__")


def is_row(data: Any) -> bool:
    """Return whether this is a dict of one row's values, and not a dict of columns."""
    if not isinstance(data, Mapping) or matrices.is_matrix(data):
        return False
    return not data or not all(map(_is_column, data.values()))


def _is_column(values: Any) -> bool:
    """Return whether this is a sequence of values or a sparse matrix, and not one value."""
    is_sized = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
    return matrices.is_matrix(values) or (is_sized and not isinstance(values, str | bytes | Mapping))


def as_frame(table: Any) -> Frame:
    """Return a table of any library as a frame."""
    if isinstance(table, Frame):
        return table
    if isinstance(table, pa.Table | pa.RecordBatch):
        return _from_arrow(table)
    if "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame):
        return _from_data_frame(table)
    if isinstance(table, np.ndarray):
        if table.dtype.names:
            return as_frame({name: table[name] for name in table.dtype.names})
        if table.ndim != 2:
            raise DataError(f"A NumPy table needs two dimensions, rows and columns, not {table.ndim}.")
        return _from_array(table)
    if matrices.is_matrix(table):  # before dicts, since one of its formats is one
        return _from_mapping(matrices.as_columns(table))
    if isinstance(table, Mapping):
        return _from_mapping(table)
    if hasattr(table, "__arrow_c_stream__"):
        return as_frame(batches_of(table).read_all())
    raise UsageError(
        f"Data is a path, a URL, an Arrow, pandas, Polars, NumPy or SciPy table, a dict of columns, or an iterable "
        f"of tables or of dict rows, not {type(table).__name__}."
    )


def batches_of(stream: Any) -> pa.RecordBatchReader:
    """Return a reader of anything that offers Arrow's stream interface."""
    try:
        return pa.RecordBatchReader.from_stream(stream)
    except pa.ArrowException as error:
        raise DataError(f"This {type(stream).__name__} is not a table: {error}") from None


def _of_columns(
    names: list[str],
    rows: int,
    column: Callable[[int], StoredColumn],
    index_names: tuple[str, ...] = (),
    nested: int = 0,
) -> Frame:
    """Return a frame that converts a column, by its position, when it is first read."""
    positions = dict(zip(names, range(len(names)), strict=True))
    converted: dict[str, StoredColumn] = {}

    def read(wanted: Wanted, part: slice) -> RawTable:
        columns = {name: converted.get(name) or column(positions[name]) for name in wanted}
        converted.update(columns)
        if (count := len(range(rows)[part])) < rows:
            columns = {name: stored._replace(values=stored.values[part]) for name, stored in columns.items()}
        return RawTable(columns, count)

    return Frame(names, rows, read, index_names, nested)


def _from_arrow(table: pa.Table | pa.RecordBatch) -> Frame:
    """Return a frame of an Arrow table, with the index and the categories that its pandas metadata names."""
    schema = table.schema
    pandas, names, types = PandasMetadata.of(schema), schema.names, schema.types
    nested = sum(table.column(i).nbytes for i, type in enumerate(types) if type.num_fields and sparse.fits(type))

    def column(position: int) -> StoredColumn:
        return StoredColumn(pandas.restored(names[position], table.column(position)))

    return _of_columns(names, len(table), column, pandas.index_names, nested)


def _from_array(table: Array) -> Frame:
    """Return a frame of a NumPy array, whose columns are named x0, x1, ...

    Its rows lie together in memory, so neighbouring columns are copied out at once, a few rows at a time.
    """

    @cache
    def neighbours(first: int) -> Array:
        part = table[:, first : first + _NEIGHBOURS]
        columns = allocate(part.shape[::-1], part.dtype)
        for row in range(0, len(part), _CACHED_ROWS):
            columns[:, row : row + _CACHED_ROWS] = part[row : row + _CACHED_ROWS].T
        return columns

    plain = _is_plain(table.dtype) and not np.ma.isMaskedArray(table)

    def column(i: int) -> StoredColumn:
        if plain:
            return StoredColumn(from_numpy(neighbours(i - i % _NEIGHBOURS)[i % _NEIGHBOURS]))
        return column_of_array(table[:, i])

    return _of_columns([f"x{i}" for i in range(table.shape[1])], len(table), column)


def _is_plain(dtype: Any) -> bool:
    """Return whether this is a type of number that Arrow holds as NumPy does."""
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf" and dtype.isnative and dtype.itemsize <= 8


def _from_data_frame(table: Any) -> Frame:
    """Return a frame of a pandas table. A named index follows the columns, as in the file that pandas would write."""
    names = list(map(str, table.columns.tolist()))
    levels = [name for name in table.index.names if name and isinstance(name, str)]
    if levels:
        taken = set(map(name_key, names))
        levels = [name for name in levels if name_key(name) not in taken]
    # To make a Series of a column takes longer than to learn from a hundred of its values. This private method gives
    # the bare array, and a pandas that lacks it only takes longer.
    array_at = getattr(table, "_get_column_array", lambda position: table.iloc[:, position].array)

    def column(position: int) -> StoredColumn:
        if position < len(names):
            return _from_pandas(array_at(position))
        return _from_pandas(table.index.get_level_values(levels[position - len(names)]).array)

    return _of_columns([*names, *levels], len(table), column, tuple(levels))


def _from_mapping(table: Mapping[Any, Any]) -> Frame:
    """Return a frame of a dict of columns."""
    for name, values in table.items():
        if not _is_column(values):
            raise DataError(
                f"A dict of columns holds sequences, but {short_repr(name)} is {short_repr(values)}. "
                "Put a single row into a list."
            )
    columns = list(table.values())
    lengths = sorted({values.shape[0] if matrices.is_matrix(values) else len(values) for values in columns}) or [0]
    if len(lengths) > 1:
        raise DataError(f"The columns differ in length, from {lengths[0]:,} to {lengths[-1]:,} rows.")
    size = sum(_ENTRY_BYTES * values.nnz for values in columns if matrices.is_matrix(values))
    return _of_columns(list(map(str, table)), lengths[0], lambda i: as_stored_column(columns[i]), nested=size)


def as_stored_column(values: Any) -> StoredColumn:
    """Return one column of any library: a series, an array, a list, or a sparse matrix of entries."""
    if not _is_column(values):
        raise DataError(f"A column is a sequence with a value for each row, not {short_repr(values)}.")
    if matrices.is_matrix(values):
        return StoredColumn(matrices.as_lists(values))
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return StoredColumn(arrow.as_array(values))
    if "pandas" in sys.modules and isinstance(values, sys.modules["pandas"].Series):
        return _from_pandas(values.values if _is_plain(values.dtype) else values.array)
    if hasattr(values, "__arrow_c_stream__"):
        return StoredColumn(arrow.as_array(pa.chunked_array(values)))
    return column_of_array(values) if isinstance(values, np.ndarray) else column_of_objects(list(values))


def _from_pandas(values: Any) -> StoredColumn:
    """Return the values of a pandas column, which are a NumPy array or an extension array, as a stored column."""
    if _is_plain(values.dtype):
        # NaN may stand for a missing number anywhere. But pandas also gives floats to an empty column of any kind.
        is_empty = len(values) and math.isnan(values[0]) and np.isnan(values).all()
        return StoredColumn(from_numpy(values, np.zeros(len(values), bool) if is_empty else None))
    if values.dtype.name == "category" and values.categories.inferred_type == "interval":  # from pandas.cut
        values = values.rename_categories(str)
    first = None
    if values.dtype.name == "object":
        values = np.asarray(values)
        first = next(filterfalse(is_missing, values), None)
    if not is_map(first):  # Arrow would make a field of every key that any dict has
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return StoredColumn(arrow.as_array(pa.array(_arrow_input(values), from_pandas=True)))
    objects = np.array(values, object)
    objects[sys.modules["pandas"].isna(values)] = None
    return column_of_objects(objects.tolist())


def _arrow_input(values: Any) -> Any:
    """Return a pandas array in a form that Arrow converts rightly. For most extension arrays that is a Series."""
    if isinstance(values, np.ndarray) or hasattr(values, "__arrow_array__"):
        return values
    return sys.modules["pandas"].Series(values, copy=False)
