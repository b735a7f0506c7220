"""Tables of any library as Arrow columns, each converted only when it is asked for."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from itertools import compress, filterfalse
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamgd.arrays import Array, from_numpy
from streamgd.buffers import pooled
from streamgd.data import matrices
from streamgd.data.names import shown
from streamgd.data.pandas_metadata import PandasMetadata
from streamgd.data.reader import Cells
from streamgd.data.values import arrow, sparse
from streamgd.errors import DataError, UsageError
from streamgd.schema import folded

_ENTRY_BYTES = 20
_NEIGHBOURS, _CACHED_ROWS = 32, 512


class Frame(NamedTuple):
    names: list[str]
    rows: int
    column: Callable[[int], Cells]
    index_names: tuple[str, ...] = ()
    """The columns that are a row index."""
    sparse_bytes: int = 0
    """About what its sparse columns take, as far as that is cheap to tell."""

    @property
    def row_bytes(self) -> float:
        return 8 * len(self.names) + self.sparse_bytes / max(1, self.rows)


def is_table(data: Any) -> bool:
    """A whole table, as opposed to a stream of them."""
    if isinstance(data, Mapping | np.ndarray) or matrices.is_matrix(data):
        return True
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "__len__")


def as_frame(table: Any) -> Frame:
    if isinstance(table, Frame):
        return table
    if isinstance(table, pa.Table | pa.RecordBatch):
        pandas = PandasMetadata.of(table.schema)
        names = table.schema.names
        size = sum(table.column(i).nbytes for i, type in enumerate(table.schema.types) if sparse.fits(type))
        return Frame(
            names, len(table), lambda i: Cells(pandas.restored(names[i], table.column(i))), pandas.index_names, size
        )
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
        f"of tables, not {type(table).__name__}."
    )


def batches_of(stream: Any) -> pa.RecordBatchReader:
    try:
        return pa.RecordBatchReader.from_stream(stream)
    except pa.ArrowException as error:
        raise DataError(f"This {type(stream).__name__} is not a table: {error}") from None


def _from_array(table: Array) -> Frame:
    """Rows lie together in memory, so neighbouring numbers are copied out at once, a few rows at a time."""

    @cache
    def neighbours(first: int) -> Array:
        part = table[:, first : first + _NEIGHBOURS]
        columns = pooled(part.shape[::-1], part.dtype)
        for row in range(0, len(part), _CACHED_ROWS):
            columns[:, row : row + _CACHED_ROWS] = part[row : row + _CACHED_ROWS].T
        return columns

    plain = _is_plain(table.dtype) and not np.ma.isMaskedArray(table)

    def column(i: int) -> Cells:
        if plain:
            return Cells(from_numpy(neighbours(i - i % _NEIGHBOURS)[i % _NEIGHBOURS]))
        return _from_numpy(table[:, i])

    return Frame([f"x{i}" for i in range(table.shape[1])], len(table), column)


def _is_plain(dtype: Any) -> bool:
    """Numbers that Arrow holds as NumPy does."""
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf" and dtype.isnative and dtype.itemsize <= 8


def _from_data_frame(table: Any) -> Frame:
    """A named index follows the columns, as in the file that pandas would write."""
    names = list(map(str, table.columns))
    taken = set(map(folded, names)) if any(table.index.names) else set()
    levels = [name for name in table.index.names if name and isinstance(name, str) and folded(name) not in taken]

    series = cache(lambda: [own for _, own in table.items()])  # in a third of the time that `iloc` takes

    def column(position: int) -> Cells:
        if position < len(names):
            return _from_pandas(series()[position])
        return _from_pandas(table.index.get_level_values(levels[position - len(names)]).to_series())

    return Frame([*names, *levels], len(table), column, tuple(levels))


def _from_mapping(table: Mapping[Any, Any]) -> Frame:
    for name, values in table.items():
        if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
            raise DataError(
                f"A dict of columns holds sequences, but {shown(name)} is {shown(values)}. "
                f"Put rows into a table first, as pandas.DataFrame(rows) does."
            )
    columns = list(table.values())
    lengths = sorted({values.shape[0] if matrices.is_matrix(values) else len(values) for values in columns}) or [0]
    if len(lengths) > 1:
        raise DataError(f"The columns differ in length, from {lengths[0]:,} to {lengths[-1]:,} rows.")
    size = sum(_ENTRY_BYTES * values.nnz for values in columns if matrices.is_matrix(values))
    return Frame(list(map(str, table)), lengths[0], lambda i: _from_sequence(columns[i]), sparse_bytes=size)


def _from_sequence(values: Any) -> Cells:
    if matrices.is_matrix(values):
        return Cells(matrices.as_lists(values))
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return Cells(arrow.whole(values))
    if "pandas" in sys.modules and isinstance(values, sys.modules["pandas"].Series):
        return _from_pandas(values)
    if hasattr(values, "__arrow_c_stream__"):
        return Cells(arrow.whole(pa.chunked_array(values)))
    return _from_numpy(values) if isinstance(values, np.ndarray) else _from_objects(list(values))


def _from_pandas(series: Any) -> Cells:
    if _is_plain(series.dtype):  # in a quarter of the time that Arrow takes
        missing = np.isnan(values := series.values)
        return Cells(from_numpy(values, ~missing if missing.any() else None))
    if series.dtype.name == "category" and series.cat.categories.inferred_type == "interval":  # from pandas.cut
        series = series.cat.rename_categories(str)
    first = next(filterfalse(_is_missing_word, series), None) if series.dtype == object else None
    # Arrow would make a field of every key that any dict has, which suits only Spark's vectors.
    if not isinstance(first, Mapping | set) or {"type", "values"} <= set(first):
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return Cells(arrow.whole(pa.array(series, from_pandas=True)))
    return _from_objects(series.astype(object).where(series.notna(), None).tolist())


def _from_numpy(values: Array) -> Cells:
    if np.ma.isMaskedArray(values) or values.dtype.kind not in "biufMm" or values.ndim > 2:
        return _from_objects(values.tolist())
    if values.ndim == 2:
        return Cells(pa.FixedSizeListArray.from_arrays(_from_numpy(values.ravel()).values, values.shape[1]))
    if values.dtype.kind in "Mm":
        ticks = from_numpy(values.astype(f"{values.dtype.kind}8[us]").view(np.int64), ~np.isnat(values))
        return Cells(ticks.view(pa.timestamp("us") if values.dtype.kind == "M" else pa.duration("us")))
    # A copy, since a generator may fill the same array again while its rows are still waiting.
    native = np.float64 if values.itemsize > 8 else values.dtype.newbyteorder("=")
    return Cells(from_numpy(values.astype(native)))


def _from_objects(values: list[Any]) -> Cells:
    """Python objects. Dates, and numbers among words, go by their spelling, as in a CSV file."""
    valid = np.array([not _is_missing_word(value) for value in values], bool)
    given = list(compress(values, valid))
    if not given:
        return Cells(pa.nulls(len(values)))
    cells = _from_given(given)
    return cells._replace(values=arrow.spread(cells.values, valid))


def _is_missing_word(value: Any) -> bool:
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
        items = _from_objects([item for value in values for item in value]).values
        return Cells(pa.ListArray.from_arrays(offsets, items))
    if all(issubclass(one, Real | np.bool_) for one in types) and (dense := np.array(values)).dtype != object:
        return _from_numpy(dense)
    written = not all(issubclass(one, str) for one in types)
    return Cells(arrow.strings(list(map(str, values))), written, decimal=".")
