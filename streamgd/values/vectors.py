"""Converts lists of numbers, and Spark's dense and sparse vectors, to lists of one length, for the parser.

Spark stores a vector as a struct. Its `type` is 1 if `values` has all its numbers, and 0 if it has those at `indices`.
"""

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, with_nans
from streamgd.core.errors import RowError
from streamgd.values import arrow, numbers

SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
WIDE = 1000
"""Sparse vectors of more numbers than this stay sparse."""
MAX_VALUES = 1 << 28
"""The sparse vectors of one block may stand for so many numbers, which take 2 GB."""


def is_spark_vector(type: pa.DataType) -> bool:
    """Return whether a type is Spark's vector. In JSON, it lacks the fields that a dense one does not use."""
    if not pa.types.is_struct(type) or set(type.names) not in (set(SPARK_VECTOR.names), {"type", "values"}):
        return False
    return bool(pa.types.is_integer(type.field("type").type)) and is_vector(type.field("values").type)


def is_vector(type: pa.DataType) -> bool:
    """Return whether a type is a list of numbers or booleans, or Spark's vector."""
    if arrow.is_list(type):
        return arrow.is_number(type.value_type) or type.value_type in (pa.bool_(), pa.null())
    return is_spark_vector(type)


def sizes(array: pa.Array) -> Array:
    """Return the length of each vector, or NaN where it is null."""
    if arrow.is_list(array.type):
        return with_nans(arrow.compute().list_value_length(array))
    fields = _fields(array)
    dense = sizes(fields["values"])
    return np.where(_is_sparse(fields), _numbers(fields["size"]), dense) if "size" in fields else dense


def of_size(array: pa.Array, size: int) -> tuple[pa.Array, Array]:
    """Return the vectors as lists of float64, and a mask of those that are malformed or of another size."""
    fits = sizes(array) == size
    chosen = array if fits.all() else array.filter(from_numpy(fits))
    if arrow.is_list(array.type):
        values = numbers.as_float64(chosen.flatten())
    else:
        values, valid = _densify(chosen, size)
        values = values if valid.all() else values.filter(from_numpy(np.repeat(valid, size)))
        fits[fits] = valid
    return arrow.scatter(pa.FixedSizeListArray.from_arrays(values, size), fits), arrow.present(array) & ~fits


def is_wide(array: pa.Array, size: int) -> bool:
    """Return whether these are Spark's sparse vectors, and too long to be made dense."""
    return size > WIDE and is_spark_vector(array.type) and bool(_is_sparse(_fields(array)).any())


def entries(array: pa.Array) -> tuple[Array, Array, pa.Array, Array]:
    """Return how many values each vector stores, all their indices, all the values, and a mask of the valid vectors.

    A valid one has an index in range for each of its values.
    """
    fields = {"values": array} if arrow.is_list(array.type) else _fields(array)
    counts = np.nan_to_num(sizes(fields["values"])).astype(np.int64)
    row_of = np.repeat(np.arange(len(array)), counts)
    places = np.arange(len(row_of)) - np.repeat(np.cumsum(counts) - counts, counts)
    valid = np.ones(len(array), bool)
    if "indices" in fields and (sparse := _is_sparse(fields)).any():
        valid = ~sparse | (sizes(fields["indices"]) == counts)
        indices = _numbers(fields["indices"].filter(from_numpy(sparse & valid)).flatten())
        places[(sparse & valid)[row_of]] = np.nan_to_num(indices, nan=-1)
    valid[row_of[(places < 0) | (places >= sizes(array)[row_of])]] = False
    return counts, places, numbers.as_float64(fields["values"].flatten()), valid


def _densify(array: pa.Array, size: int) -> tuple[pa.Array, Array]:
    """Return all the numbers of Spark's vectors, one vector after another, and a mask of the valid vectors."""
    if len(array) * size > MAX_VALUES:
        raise RowError(f"sparse vectors of {size:,} numbers are too long for a column. Leave it out with --ignore.", 0)
    counts, places, values, valid = entries(array)
    row_of = np.repeat(np.arange(len(array)), counts)
    dense = np.zeros((len(array), size))
    kept = valid[row_of]
    dense[row_of[kept], places[kept]] = with_nans(values)[kept]
    return from_numpy(dense.ravel()), valid


def _fields(array: pa.Array) -> dict[str, pa.Array]:
    """Return the fields of a struct array by their names."""
    return dict(zip(array.type.names, array.flatten(), strict=True))


def _is_sparse(fields: dict[str, pa.Array]) -> Array:
    """Return a mask of those of Spark's vectors that are stored as sparse."""
    return np.asarray(_numbers(fields["type"]) == 0)


def _numbers(array: pa.Array) -> Array:
    """Return an array of numbers as NumPy's floats, with NaN for null."""
    return with_nans(numbers.as_float64(array))
