"""Rows that grow much in decoding are taken a few at a time, whatever holds them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from data.reading import contents
from engine.test_resume import killed_after

import streamgd
from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, open_source

FORMS = ["table", "parquet", "arrow", "jsonl"]


def rare_vectors(rows, size, every):
    rng = np.random.default_rng(0)
    vectors = [None if n % every else rng.integers(9, size=size).tolist() for n in range(rows)]
    return pa.table({"v": vectors, "y": np.arange(rows) % 7.0})


def stored(table, form, folder):
    path = folder / f"data.{form}"
    if form == "table":
        return table
    if form == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    else:
        (pq.write_table if form == "parquet" else pyarrow.feather.write_feather)(table, path)
    return path


@pytest.mark.parametrize("form", FORMS)
def test_batches_and_the_sample_are_bounded(form, tmp_path):
    data = stored(rare_vectors(12_000, 1_000, 1_000), form, tmp_path)
    batches = [(X.nbytes, y.to_numpy()) for X, y in streamgd.read_batches(data, "y")]
    assert max(size for size, _ in batches) < 17 << 20
    np.testing.assert_array_equal(np.concatenate([y for _, y in batches]), np.arange(12_000) % 7)
    sample = open_source(data, ReadOptions()).sample(["v", "y"])
    assert sum(run.nbytes for run in sample.runs) < 20 << 20
    assert (sample.complete, sample.estimated_rows) == (False, 12_000)


@pytest.mark.parametrize("form", FORMS)
def test_reading_can_begin_at_any_slice(form, tmp_path):
    table, columns = rare_vectors(300, 300, 100), [Column("v", "vector", 300), Column("y", "number")]
    source = open_source(stored(table, form, tmp_path), ReadOptions(block_bytes=4_000))
    blocks = list(source.blocks(columns))
    assert len(blocks) > 20
    assert contents(blocks)[0] == [tuple(row.values()) for row in table.to_pylist()]
    for number in range(1, len(blocks), 7):
        assert contents(source.blocks(columns, blocks[number - 1].end)) == contents(blocks[number:])
    assert contents(block for shard in source.shards(1) for block in source.blocks(columns, *shard)) == contents(blocks)


@pytest.mark.parametrize("form", FORMS[1:])
def test_a_job_resumes_inside_a_chunk_and_places_a_bad_row(form, tmp_path, small_blocks):
    table = rare_vectors(200, 150, 50)
    data, options = stored(table, form, tmp_path), {"features": ["v"], "l2": 0.1, "holdout": 0.2}
    expected = streamgd.train(data, "y", threads=1, **options)
    assert killed_after(17, data, "y", model=tmp_path / "m", **options) is None
    assert streamgd.train(data, "y", model=tmp_path / "m", **options).coefficients == expected.coefficients
    short = table.set_column(0, "v", [[*table["v"].to_pylist()[:137], [1], *[None] * 62]])
    with pytest.raises(DataError, match=r"(row|line) 138: "):
        expected.predict(stored(short, form, tmp_path))
