"""Finds the values that --missing names, such as -999, in whichever type a column stores them.

The parser removes them before it converts a column. The spellings that always mean a missing value are in `text.py`.
"""

from functools import cache

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import Array, from_numpy, with_nans
from streamgd.values import arrow, dates, numbers, text
from streamgd.values.vectors import is_spark_vector


def without_missing(array: pa.Array, missing: tuple[str, ...]) -> pa.Array:
    """Return a stored column with nulls in place of these values, also inside its lists."""
    if not missing or array.null_count == len(array):
        return array
    if pa.types.is_dictionary(array.type):
        levels = without_missing(array.dictionary, missing)
        return arrow.with_nulls(array, arrow.is_true(from_numpy(~arrow.present(levels)).take(array.indices)))
    if arrow.is_list(array.type):
        sizes = np.nan_to_num(with_nans(arrow.compute().list_value_length(array)))
        offsets = from_numpy(np.r_[0, np.cumsum(sizes)].astype(np.int64))
        lists = pa.LargeListArray.from_arrays(offsets, without_missing(array.flatten(), missing))
        return arrow.with_nulls(lists, ~arrow.present(array))
    if is_spark_vector(array.type):
        fields = dict(zip(array.type.names, array.flatten(), strict=True))
        fields["values"] = without_missing(fields["values"], missing)
        return arrow.with_nulls(pa.StructArray.from_arrays(fields.values(), list(fields)), ~arrow.present(array))
    if arrow.is_text(array.type):
        words = text.as_strings(array)[0]
        levels = text.normalize_levels(text.trim(arrow.with_nulls(words, text.has_too_many_marks(words))))
        rows = arrow.is_in(levels, levels_of(missing))
        # Arrow cannot take rows from the layouts that Polars uses.
        return arrow.with_nulls(words if str(array.type).endswith("view") else array, rows)
    if arrow.is_time(array.type):
        return arrow.with_nulls(array, np.isin(dates.seconds(array), times_of(missing)))
    if arrow.is_number(array.type):
        # -999.9 in 32 bits is not -999.9 in 64.
        precision = f"f{array.type.byte_width}" if pa.types.is_floating(array.type) else "f8"
        with np.errstate(over="ignore"):
            marks = numbers_of(missing).astype(precision)
        return arrow.with_nulls(array, np.isin(with_nans(numbers.as_float64(array)), marks))
    return array


def stands_for_missing(values: pa.Array, missing: tuple[str, ...], times: bool) -> Array:
    """Return a mask of the numbers, or `times` in seconds, that were read from text and are among these values."""
    return np.isin(with_nans(values), times_of(missing) if times else numbers_of(missing))


@cache
def levels_of(missing: tuple[str, ...]) -> tuple[str, ...]:
    """Return the levels that these words stand for."""
    return tuple(text.normalize_levels(arrow.strings(missing)).drop_null().to_pylist())


@cache
def numbers_of(missing: tuple[str, ...]) -> Array:
    """Return the number that each of these words stands for, or NaN."""
    return np.concatenate([numbers.parse_numbers(arrow.strings([word]), ".") for word in missing])


@cache
def times_of(missing: tuple[str, ...]) -> Array:
    """Return the time in seconds that each of these words stands for, or NaN."""
    return dates.parse_times(arrow.strings(missing), None, None)
