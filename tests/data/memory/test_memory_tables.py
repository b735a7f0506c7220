import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from data.reading import read, rows_of

import streamgd
from streamgd.core.errors import DataError, UsageError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, conform, open_source

DATA = {
    "n": [1, None],
    "flag": [True, False],
    "level": ["a", None],
    "day": [dt.date(1970, 1, 2), None],
    "embedding": [[1.0, 2.0], [3.0, 4.0]],
}
COLUMNS = [
    Column("n", "number"),
    Column("flag", "boolean"),
    Column("level", "text"),
    Column("day", "time"),
    Column("embedding", "vector", 2),
]
ROWS = [(1, True, "a", 86_400, [1, 2]), (None, False, None, None, [3, 4])]
TABLES = {
    "dict": dict,
    "arrow": pa.table,
    "chunked": lambda data: pa.concat_tables([pa.table(data)[:1], pa.table(data)[1:]]),
    "batch": pa.record_batch,
    "stream": lambda data: pa.table(data).to_reader(1),
    "pandas": pd.DataFrame,
    "pandas categories": lambda data: pd.DataFrame(data).astype({"level": "category"}),
    "polars": pl.DataFrame,
    "polars categories": lambda data: pl.DataFrame(data).cast({"level": pl.Categorical}),
    "series": lambda data: {name: pl.Series(values) for name, values in data.items()},
}


def with_none_for_nan(rows):
    return [tuple(value if value == value else None for value in row) for row in rows]


@pytest.mark.parametrize("name", TABLES)
def test_every_library_gives_the_same(name):
    columns, batch = conform(TABLES[name](DATA))
    assert columns == COLUMNS
    assert with_none_for_nan(row.values() for row in batch.to_pylist()) == ROWS
    timeless = [column for column in columns if column.kind != "time"]  # a number for a time goes by its size
    np.testing.assert_equal(conform(batch, timeless)[1].to_pydict(), batch.drop_columns("day").to_pydict())
    assert with_none_for_nan(read(TABLES[name](DATA), block_bytes=1)) == ROWS


def test_numpy():
    assert conform(np.arange(4).reshape(2, 2))[1].to_pydict() == {"x0": [0, 2], "x1": [1, 3]}
    columns = {"t": np.array(["1970-01-02", "NaT"], "M8[D]"), "s": np.array(["a", "b"]), "v": np.eye(2)}
    assert read(columns) == [(86_400, "a", [1, 0]), (None, "b", [0, 1])]


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", ">f8", "i1", "u8", "g"])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-3, 1::2], np.s_[:0]])
def test_an_array_of_any_layout_gives_its_columns(dtype, view):
    array = np.random.default_rng(0).integers(100, size=(1100, 70)).astype(dtype)[view]
    for laid_out in (array, np.asfortranarray(array)):
        np.testing.assert_array_equal(np.array(conform(laid_out)[1].columns).T, array)


def test_given_columns_are_found_in_any_case_and_order():
    batch = conform({"B": [7], "extra": [object()], " a": ["1.5"]}, [Column("a", "number"), Column("b", "text")])[1]
    assert batch.to_pydict() == {"a": [1.5], "b": ["7"]}
    with pytest.raises(DataError, match="no column 'c'"):
        conform({"b": [1]}, [Column("c", "number")])


def test_a_word_among_numbers_is_a_bad_row():
    with pytest.raises(DataError, match="row 3: column 'age' has 'twelve'"):
        conform(pd.DataFrame({"age": [1, 2.5, "twelve"]}))


@pytest.mark.parametrize("data", [3, [[1, 2]], np.zeros(3), {"a": 1}, {"a": [1], "b": []}, [], iter([])])
def test_what_is_not_a_table(data):
    with pytest.raises((DataError, UsageError)):
        read(data)


def test_an_iterator_is_pulled_lazily_and_loses_no_rows():
    pulled, reused = [], np.zeros(1)

    def tables():
        for number in range(400):
            pulled.append(number)
            reused[0] = number
            yield {"n": reused}

    source = open_source(tables(), ReadOptions())
    sample = source.sample(source.names)
    assert not (source.repeatable or sample.complete or sample.spread)
    assert len(pulled) < 400
    assert rows_of(list(source.blocks(sample.columns))) == [(number,) for number in range(400)]
    with pytest.raises(DataError, match="twice"):
        list(source.blocks(sample.columns))


@pytest.mark.parametrize("target", ["y", "label"])
@pytest.mark.parametrize("options", [{}, {"categorical": "code"}, {"cluster_by": "code"}, {"missing": "3"}])
def test_nan_in_pandas_is_learned_as_null_in_arrow_is(target, options):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 400))
    frame = pd.DataFrame({"x": x, "code": rng.integers(9, size=400), "y": x + noise, "label": 1.0 * (x > noise)})
    frame = frame.mask(rng.random(frame.shape) < 0.1).assign(empty=np.nan)
    with_nan, with_null = (streamgd.train(data, target, **options).describe() for data in (frame, pa.table(frame)))
    for key in ("coefficients", "standard_errors", "rows", "notes"):
        assert with_nan.get(key) == with_null.get(key)
