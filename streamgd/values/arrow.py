"""Small steps on Arrow arrays, none of which imports pandas."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, from_strings, from_utf8, to_numpy, validity

_TEXTS = {
    kind.id
    for kind in (
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1)),
    )
}


def compute() -> Any:
    """pyarrow.compute, which is slow to import and which clean files do not need."""
    import pyarrow.compute

    return pyarrow.compute


def strings(values: Sequence[str | None]) -> pa.Array:
    array = from_strings([value or "" for value in values])
    return with_nulls(array, np.array([value is None for value in values], bool))


def is_text(type: pa.DataType) -> bool:
    """Strings or bytes of any layout, or a dictionary of them."""
    if pa.types.is_dictionary(type):
        return is_text(type.value_type)
    return type.id in _TEXTS


def is_list(type: pa.DataType) -> bool:
    return bool(pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type))


def is_number(type: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)
    return any(test(type) for test in tests)


def is_time(type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(type) or pa.types.is_date(type) or pa.types.is_time(type))


def offsets(text: pa.Array) -> Array:
    """Where each value of a string array starts in its data, and where the last one ends."""
    if not len(text):
        return np.zeros(1, np.int32)
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def characters(text: pa.Array) -> Array:
    """The bytes of all the values of a string array."""
    bounds = offsets(text)
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]


def present(array: pa.Array) -> Array:
    if pa.types.is_null(array.type):
        return np.zeros(len(array), bool)
    valid = validity(array)
    return np.ones(len(array), bool) if valid is None else valid


def is_true(flags: pa.Array) -> Array:
    """Which values of a boolean array are true rather than false or null."""
    return to_numpy(flags) & present(flags)


def matches(text: pa.Array, pattern: str) -> Array:
    return is_true(compute().match_substring_regex(text, f"^(?:{pattern})$"))


_word_list = cache(strings)


def is_in(text: pa.Array, words: tuple[str, ...]) -> Array:
    return is_true(compute().is_in(text, _word_list(words)))


def replace(text: pa.Array, pattern: str, replacement: str) -> pa.Array:
    return compute().replace_substring_regex(text, pattern, replacement)


def with_nulls(array: pa.Array, rows: Array) -> pa.Array:
    """The array with nulls in these rows."""
    if not rows.any():
        return array
    if pa.types.is_dictionary(array.type):
        return pa.DictionaryArray.from_arrays(with_nulls(array.indices, rows), array.dictionary, safe=False)
    return array.take(from_numpy(np.arange(len(array)), ~rows))


def scatter(array: pa.Array, rows: Array) -> pa.Array:
    """A longer array that has the values in these rows, and nulls between."""
    return array if rows.all() else array.take(from_numpy(np.cumsum(rows) - 1, rows))


def from_floats(values: Array) -> pa.Array:
    """Numbers as an Arrow array, with null for whatever is not finite."""
    finite = np.isfinite(values)
    return from_numpy(values, None if finite.all() else finite)


def concatenate(arrays: Sequence[pa.Array]) -> pa.Array:
    """Arrays of one type as one. Text may be a dictionary in only some of them."""
    coded = [isinstance(array, pa.DictionaryArray) for array in arrays]
    if len(arrays) > 1 and all(coded):  # together, their dictionaries may outgrow narrow indices
        arrays = [array.cast(pa.dictionary(pa.int32(), array.type.value_type)) for array in arrays]
    elif len(arrays) > 1 and any(coded):
        arrays = [array.cast(pa.string()) for array in arrays]
    return pa.concat_arrays(arrays) if len(arrays) > 1 else arrays[0]


def as_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column as one array of a plain type."""
    if isinstance(column, pa.ChunkedArray):
        if column.num_chunks > 1:
            column = concatenate(column.chunks) if pa.types.is_dictionary(column.type) else column.combine_chunks()
        else:
            column = column.chunk(0) if column.num_chunks else pa.nulls(0, column.type)
    if not isinstance(column, pa.ExtensionArray):
        return column
    return _spelt_uuids(column.storage) if column.type == pa.uuid() else column.storage


def as_batch(table: pa.Table) -> pa.RecordBatch:
    if len(batches := table.to_batches()) == 1:
        return batches[0]
    return batch([as_array(column) for column in table.columns], table.schema.names, len(table))


def _spelt_uuids(array: pa.Array) -> pa.Array:
    """16 bytes each as 123e4567-e89b-12d3-a456-426614174000."""
    stored = memoryview(array.buffers()[1] or b"")[16 * array.offset : 16 * (array.offset + len(array))]
    digits = np.frombuffer(stored.hex().encode(), np.uint8).reshape(-1, 32)
    spelt = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return with_nulls(from_utf8(spelt.ravel(), 36 * np.arange(1, len(array) + 1)), ~present(array))


def batch(arrays: Sequence[pa.Array], names: Sequence[str], rows: int) -> pa.RecordBatch:
    """A record batch that keeps its number of rows even with no columns."""
    if not arrays:
        return pa.RecordBatch.from_arrays([pa.nulls(rows)], names=[""]).select([])
    return pa.RecordBatch.from_arrays(list(arrays), names=list(names))
