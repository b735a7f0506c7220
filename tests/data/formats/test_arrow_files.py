"""Arrow IPC files and streams, and what pandas records beside the columns."""

import io
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.reading import contents, kinds, read, rows_of, saved

from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, conform, open_source

WRITERS = [pa.ipc.new_file, pa.ipc.new_stream]


def written(new, batches):
    buffer = io.BytesIO()
    with new(buffer, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return buffer.getvalue()


def numbered(sizes):
    ends = np.cumsum([0, *sizes])
    return [pa.record_batch({"n": np.arange(end - size, end)}) for size, end in zip(sizes, ends[1:], strict=True)]


@pytest.mark.parametrize("new", WRITERS)
def test_batches_of_any_size_resume_and_share(new, tmp_path):
    sizes = np.random.default_rng(0).choice([0, 1, 3, 700], 60, p=[0.2, 0.4, 0.3, 0.1])
    source = open_source(saved(tmp_path, written(new, numbered(sizes))), ReadOptions(block_bytes=4_000))
    columns = [Column("n", "number")]
    blocks = list(source.blocks(columns))
    assert rows_of(blocks) == [(n,) for n in range(sum(sizes))]
    assert len(blocks) < 20
    for block in blocks[1:]:
        again = next(source.blocks(columns, block.start))
        assert rows_of([again]) == rows_of([block])
        assert again.place(0) == block.place(0) == f"{source.name}, row {rows_of([block])[0][0] + 1:.0f}"
    shared = [block for start, stop in source.shards(1) for block in source.blocks(columns, start, stop)]
    assert contents(shared) == (rows_of(blocks), [(0, 0, n) for n in range(sum(sizes))])


def test_a_stream_whose_batches_have_their_own_dictionaries(tmp_path):
    levels = [[f"{batch}-{n}" for n in range(100)] for batch in range(3)]
    arrays = [pa.array(names, pa.dictionary(pa.int8(), pa.string())) for names in levels]
    path = saved(tmp_path, written(pa.ipc.new_stream, [pa.record_batch({"c": array}) for array in arrays]))
    assert read(path) == [(name,) for names in levels for name in names]


@pytest.mark.parametrize("new", WRITERS)
def test_a_file_that_is_cut_off_is_refused_unless_it_is_a_stream_between_batches(new, tmp_path):
    content = written(new, numbered([5, 5]))
    whole = {}
    if new is pa.ipc.new_stream:
        whole = {len(written(new, numbered([5] * count))) - 8: 5 * count for count in (1, 2)}
    for size in range(8, len(content), 4):
        path = saved(tmp_path, content[:size])
        if size in whole:
            assert read(path) == [(n,) for n in range(whole[size])]
        else:
            with pytest.raises(DataError, match=r"cut off|has no rows"):
                read(path)


@pytest.mark.parametrize(("marker", "message"), [(8, "goes on after the end"), (0, "cannot be read")])
def test_joined_streams_are_refused(marker, message, tmp_path):
    content = written(pa.ipc.new_stream, numbered([5]))
    with pytest.raises(DataError, match=message):
        read(saved(tmp_path, content[: len(content) - 8 + marker] * 2))


@pytest.mark.parametrize("form", ["parquet", "feather", "frame", "table"])
def test_pandas_categories_and_indexes(form, tmp_path):
    frame = pd.DataFrame({"shop": [7, 8, 9], "week": [1, 3, 4], "size": pd.Categorical([10, None, 20])})
    frame = frame.set_index(["shop", "week"])
    data = {"frame": frame, "table": pa.table(frame)}.get(form, tmp_path / "data")
    if form in ("parquet", "feather"):
        getattr(frame, f"to_{form}")(data)
    assert open_source(data, ReadOptions()).headers.index_names == {"shop", "week"}
    assert kinds(data) == ["text", "number", "number"]
    assert read(data) == [("10", 7, 1), (None, 8, 3), ("20", 9, 4)]
    assert conform(frame)[0] == [Column("size", "text")]


def test_categories_that_are_partitions_or_intervals(tmp_path):
    frame = pd.DataFrame({"x": [1, 5], "shop": pd.Categorical([7, 8]), "year": [2024, 2025]})
    frame.to_parquet(tmp_path, partition_cols=["shop", "year"])
    assert read(tmp_path) == [(1, "7", 2024), (5, "8", 2025)]
    assert read({"band": pd.cut(frame["x"], [0, 2, 9])}) == [("(0, 2]",), ("(2, 9]",)]


def test_int96_timestamps_far_from_now(tmp_path):
    times = [datetime(1500, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)]
    for stored in (False, True):
        pq.write_table(
            pa.table({"t": times}), tmp_path / "t", use_deprecated_int96_timestamps=True, store_schema=stored
        )
        assert read(tmp_path / "t") == [(time.timestamp(),) for time in times]


@pytest.mark.parametrize("compression", [None, "lz4"])
@pytest.mark.parametrize("last", [np.ones(9_000), ["a", "b", None] * 3_000, [[1, 2]] * 9_000, pa.nulls(9_000)])
def test_files_joined_by_cat_are_refused(compression, last, tmp_path):
    table = pa.table({"v": np.arange(9_000.0), "last": last})

    def content(rows):
        new = partial(pa.ipc.new_file, options=pa.ipc.IpcWriteOptions(compression=compression))
        return written(new, table[:rows].to_batches(3_000))

    assert len(read(saved(tmp_path, content(9_000)))) == 9_000
    for lengths in ([9_000, 9_000], [3_000] * 3, [9_000, 3_000], [3_000, 9_000], [9_000, 5_000]):
        with pytest.raises(DataError, match=r"several Arrow files|cannot be read"):
            read(saved(tmp_path, b"".join(map(content, lengths))))
