"""Small operations on Arrow arrays, for the parsers and the readers.

Masks are NumPy's booleans. Nothing here imports pandas, as `pa.array` and `Array.to_numpy` may, which is slow.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, from_strings, from_utf8, to_numpy, validity

_TEXT_TYPE_IDS = {
    kind.id
    for kind in (
        *(pa.string(), pa.large_string(), pa.string_view()),
        *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1)),
    )
}


def compute() -> Any:
    """Return pyarrow.compute, imported only now, since that is slow and clean files do not need it."""
    import pyarrow.compute

    return pyarrow.compute


def strings(values: Sequence[str | None]) -> pa.Array:
    """Return a string array of these values, with null for None."""
    array = from_strings([value or "" for value in values])
    return with_nulls(array, np.array([value is None for value in values], bool))


def is_text(type: pa.DataType) -> bool:
    """Return whether a type is strings or bytes of any layout, or a dictionary of them."""
    if pa.types.is_dictionary(type):
        return is_text(type.value_type)
    return type.id in _TEXT_TYPE_IDS


def is_list(type: pa.DataType) -> bool:
    return bool(pa.types.is_list(type) or pa.types.is_large_list(type) or pa.types.is_fixed_size_list(type))


def is_number(type: pa.DataType) -> bool:
    """Return whether a type holds quantities. Durations count, and booleans do not."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration)
    return any(test(type) for test in tests)


def is_time(type: pa.DataType) -> bool:
    """Return whether a type holds timestamps, dates or times of day."""
    return bool(pa.types.is_timestamp(type) or pa.types.is_date(type) or pa.types.is_time(type))


def offsets(text: pa.Array) -> Array:
    """Return where each value of a string array starts in its data, and where the last one ends."""
    if not len(text):
        return np.zeros(1, np.int32)
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def characters(text: pa.Array) -> Array:
    """Return the bytes of all the values of a string array, without a copy."""
    bounds = offsets(text)
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]


def present(array: pa.Array) -> Array:
    """Return a mask of the values that are not null."""
    if pa.types.is_null(array.type):
        return np.zeros(len(array), bool)
    valid = validity(array)
    return np.ones(len(array), bool) if valid is None else valid


def is_true(flags: pa.Array) -> Array:
    """Return a mask of the values of a boolean array that are true, and not false or null."""
    return to_numpy(flags) & present(flags)


def matches(text: pa.Array, pattern: str) -> Array:
    """Return a mask of the strings that match a regular expression from start to end."""
    return is_true(compute().match_substring_regex(text, f"^(?:{pattern})$"))


_word_list = cache(strings)


def is_in(text: pa.Array, words: tuple[str, ...]) -> Array:
    """Return a mask of the strings that are among these words."""
    return is_true(compute().is_in(text, _word_list(words)))


def replace(text: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """Return the strings with every match of a regular expression replaced."""
    return compute().replace_substring_regex(text, pattern, replacement)


def with_nulls(array: pa.Array, rows: Array) -> pa.Array:
    """Return the array with nulls in the rows of this mask."""
    if not rows.any():
        return array
    if pa.types.is_dictionary(array.type):
        return pa.DictionaryArray.from_arrays(with_nulls(array.indices, rows), array.dictionary, safe=False)
    return array.take(from_numpy(np.arange(len(array)), ~rows))


def scatter(array: pa.Array, rows: Array) -> pa.Array:
    """Return an array as long as the mask, which has the values where that is true, and nulls elsewhere."""
    return array if rows.all() else array.take(from_numpy(np.cumsum(rows) - 1, rows))


def from_floats(values: Array) -> pa.Array:
    """Return numbers as an Arrow array, with null for whatever is not finite."""
    finite = np.isfinite(values)
    return from_numpy(values, None if finite.all() else finite)


def concatenate(arrays: Sequence[pa.Array]) -> pa.Array:
    """Return arrays of one type as one. Text may be a dictionary in only some of them."""
    coded = [isinstance(array, pa.DictionaryArray) for array in arrays]
    if len(arrays) > 1 and all(coded):  # together, their dictionaries may outgrow narrow indices
        arrays = [array.cast(pa.dictionary(pa.int32(), array.type.value_type)) for array in arrays]
    elif len(arrays) > 1 and any(coded):
        arrays = [array.cast(pa.string()) for array in arrays]
    return pa.concat_arrays(arrays) if len(arrays) > 1 else arrays[0]


def as_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column as one array, and one of an extension type as its storage, or as text if it holds UUIDs."""
    if isinstance(column, pa.ChunkedArray):
        if column.num_chunks > 1:
            column = concatenate(column.chunks) if pa.types.is_dictionary(column.type) else column.combine_chunks()
        else:
            column = column.chunk(0) if column.num_chunks else pa.nulls(0, column.type)
    if not isinstance(column, pa.ExtensionArray):
        return column
    return _format_uuids(column.storage) if column.type == pa.uuid() else column.storage


def as_batch(table: pa.Table) -> pa.RecordBatch:
    """Return a table as one record batch."""
    if len(batches := table.to_batches()) == 1:
        return batches[0]
    return batch([as_array(column) for column in table.columns], table.schema.names, len(table))


def _format_uuids(array: pa.Array) -> pa.Array:
    """Return UUIDs of 16 bytes each as text such as 123e4567-e89b-12d3-a456-426614174000."""
    stored = memoryview(array.buffers()[1] or b"")[16 * array.offset : 16 * (array.offset + len(array))]
    digits = np.frombuffer(stored.hex().encode(), np.uint8).reshape(-1, 32)
    dashed = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return with_nulls(from_utf8(dashed.ravel(), 36 * np.arange(1, len(array) + 1)), ~present(array))


def batch(arrays: Sequence[pa.Array], names: Sequence[str], rows: int) -> pa.RecordBatch:
    """Return a record batch of these columns, which keeps its number of rows even if there are none."""
    if not arrays:
        return pa.RecordBatch.from_arrays([pa.nulls(rows)], names=[""]).select([])
    return pa.RecordBatch.from_arrays(list(arrays), names=list(names))
