"""Columns by their addresses."""

import numpy as np
import pyarrow as pa
import pytest

from streamgd.batches.columns import MISSING, TOO_LARGE, FloatColumns, float_addresses
from streamgd.core.arrays import with_nans
from streamgd.features.inputs import Table
from streamgd.features.numbers import as_rows, constant


def test_only_complete_floats_have_an_address():
    values = np.arange(6.0)
    columns = [values, values.astype("f4"), [1.0, None] * 3, pa.array(values).dictionary_encode(), ["g"] * 6]
    table = pa.record_batch(columns, names=list("abcde"))[2:]
    assert float_addresses(table).tolist() == [values[2:].ctypes.data, 0, 0, 0, 0]


def test_what_is_null_or_absent_is_nan():
    floats = Table(pa.record_batch({"a": [1.0, 2.0, 3.0], "b": [4.0, None, 6.0]})[1:]).floats(["b", "none", "a"])
    np.testing.assert_array_equal([*map(floats.column, range(3))], [[np.nan, 6], [np.nan, np.nan], [2, 3]])


@pytest.mark.parametrize("rows", [0, 1, 9, 64, 131])
@pytest.mark.parametrize("width", [2, 8, 9, 35])
def test_columns_of_any_stride_become_rows(rows, width):
    matrix = np.random.default_rng(0).normal(size=(rows, width))
    matrix[:, 0] = 1
    matrix[-1:, 1::3], matrix[:1, 5::3] = np.nan, -1e200
    columns = [constant(1, rows), *(matrix[:, j].copy() if j % 2 else matrix[:, j] for j in range(1, width))]
    values, odd = as_rows(FloatColumns.of(columns, rows))
    np.testing.assert_array_equal(values, matrix)
    np.testing.assert_array_equal(odd, MISSING * np.isnan(matrix).any(axis=0) + TOO_LARGE * (matrix < -99).any(axis=0))


@pytest.mark.parametrize("start", [0, 3, 8, 13])
def test_nulls_are_nan_from_any_bit_on(start):
    values = np.arange(30.0)
    values[[0, 4, 8, 9, 15, 29]] = np.nan
    array = pa.array(np.nan_to_num(values).astype("i2"), mask=np.isnan(values))
    np.testing.assert_array_equal(with_nans(array[start:]), values[start:])
