"""Lists of numbers, and Spark's dense and sparse vectors, as lists of one length."""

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
"""How many numbers the sparse vectors of one block may stand for."""


def is_spark_vector(type: pa.DataType) -> bool:
    """Spark leaves out of JSON the fields that a dense vector does not use."""
    if not pa.types.is_struct(type) or set(type.names) not in (set(SPARK_VECTOR.names), {"type", "values"}):
        return False
    return bool(pa.types.is_integer(type.field("type").type)) and is_vector(type.field("values").type)


def is_vector(type: pa.DataType) -> bool:
    if arrow.is_list(type):
        return arrow.is_number(type.value_type) or type.value_type in (pa.bool_(), pa.null())
    return is_spark_vector(type)


def sizes(array: pa.Array) -> Array:
    """The length of each vector, or NaN."""
    if arrow.is_list(array.type):
        return with_nans(arrow.compute().list_value_length(array))
    fields = _fields(array)
    dense = sizes(fields["values"])
    return np.where(_is_sparse(fields), _numbers(fields["size"]), dense) if "size" in fields else dense


def of_size(array: pa.Array, size: int) -> tuple[pa.Array, Array]:
    """The vectors as lists of float64, and which of them do not have this size."""
    fits = sizes(array) == size
    chosen = array if fits.all() else array.filter(from_numpy(fits))
    if arrow.is_list(array.type):
        values = numbers.as_float64(chosen.flatten())
    else:
        values, sound = _densified(chosen, size)
        values = values if sound.all() else values.filter(from_numpy(np.repeat(sound, size)))
        fits[fits] = sound
    return arrow.scatter(pa.FixedSizeListArray.from_arrays(values, size), fits), arrow.present(array) & ~fits


def is_wide(array: pa.Array, size: int) -> bool:
    """Whether these are Spark's sparse vectors, and too long to be made dense."""
    return size > WIDE and is_spark_vector(array.type) and bool(_is_sparse(_fields(array)).any())


def entries(array: pa.Array) -> tuple[Array, Array, pa.Array, Array]:
    """How many values each vector stores, their indices, the values, and which vectors have an index for each."""
    fields = {"values": array} if arrow.is_list(array.type) else _fields(array)
    counts = np.nan_to_num(sizes(fields["values"])).astype(np.int64)
    owners = np.repeat(np.arange(len(array)), counts)
    places = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
    sound = np.ones(len(array), bool)
    if "indices" in fields and (sparse := _is_sparse(fields)).any():
        sound = ~sparse | (sizes(fields["indices"]) == counts)
        indices = _numbers(fields["indices"].filter(from_numpy(sparse & sound)).flatten())
        places[(sparse & sound)[owners]] = np.nan_to_num(indices, nan=-1)
    sound[owners[(places < 0) | (places >= sizes(array)[owners])]] = False
    return counts, places, numbers.as_float64(fields["values"].flatten()), sound


def _densified(array: pa.Array, size: int) -> tuple[pa.Array, Array]:
    """The values of Spark's vectors one after the other, and which vectors have an index in range for each value."""
    if len(array) * size > MAX_VALUES:
        raise RowError(f"sparse vectors of {size:,} numbers are too long for a column. Leave it out with --ignore.", 0)
    counts, places, values, sound = entries(array)
    owners = np.repeat(np.arange(len(array)), counts)
    dense = np.zeros((len(array), size))
    kept = sound[owners]
    dense[owners[kept], places[kept]] = with_nans(values)[kept]
    return from_numpy(dense.ravel()), sound


def _fields(array: pa.Array) -> dict[str, pa.Array]:
    return dict(zip(array.type.names, array.flatten(), strict=True))


def _is_sparse(fields: dict[str, pa.Array]) -> Array:
    return np.asarray(_numbers(fields["type"]) == 0)


def _numbers(array: pa.Array) -> Array:
    return with_nans(numbers.as_float64(array))
