"""What every source promises: samples, cursors, shards, and knowing its data again."""

import gzip
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from data.reading import contents, kinds, read, rows_of, saved
from systems import WINDOWS, posix_only

from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import Cursor, ReadOptions, open_source

COLUMNS = [Column("n", "number"), Column("level", "text")]


def table(first, last):
    return pa.table({"n": np.arange(first, last), "level": [f"l{n % 3}" for n in range(first, last)]})


def rows(count):
    return [(n, f"l{n % 3}") for n in range(count)]


def encoded(data, form, group=25):
    buffer = io.BytesIO()
    if form == "parquet":
        pq.write_table(data, buffer, row_group_size=group)
    elif form.startswith("arrow"):
        new = pa.ipc.new_file if form == "arrow" else pa.ipc.new_stream
        with new(buffer, data.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(data, group)
    else:
        pyarrow.csv.write_csv(data, buffer)
    return gzip.compress(buffer.getvalue(), 1) if form == "csv.gz" else buffer.getvalue()


@pytest.fixture(params=["csv", "csv.gz", "parquet", "arrow", "arrows", "tables"])
def data(request, tmp_path):
    parts = [table(0, 60), table(60, 60), table(60, 61), table(61, 130).select([1, 0])]
    if request.param == "tables":
        return parts
    return [saved(tmp_path, encoded(p, request.param), f"{i}.{request.param}") for i, p in enumerate(parts)]


def outline(blocks):
    return [(block.start, block.end, rows_of([block])) for block in blocks]


def test_resuming_at_every_cursor(data):
    blocks = list(open_source(data, ReadOptions(block_bytes=64)).blocks(COLUMNS))
    assert rows_of(blocks) == rows(130)
    assert len(blocks) > 8
    fractions = [block.fraction for block in blocks]
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
    whole = outline(blocks)
    for index, block in enumerate(blocks):
        cursor = Cursor(*json.loads(json.dumps(list(block.end))))
        again = open_source(data, ReadOptions(block_bytes=64))
        assert outline(again.blocks(COLUMNS, cursor)) == whole[index + 1 :]
        assert outline(again.blocks(COLUMNS, stop=cursor)) == whole[: index + 1]


@pytest.mark.parametrize("size", [1, 200, 10**9])
def test_shards_are_one_read(data, size):
    source = open_source(data, ReadOptions(block_bytes=64))
    columns, shards = source.sample(source.names).columns, source.shards(size)
    assert (len(shards) == 1) == (size == 10**9)
    worker = pickle.loads(pickle.dumps(source)) if source.resumable else source
    together = [block for start, stop in shards for block in worker.blocks(columns, start, stop)]
    assert contents(together) == contents(source.blocks(columns))


def test_a_small_sample_is_the_whole(data):
    sample = open_source(data, ReadOptions()).sample(["N", "level"], text=["n"])
    assert sample.columns == [Column("N", "text"), Column("level", "text")]
    assert (sample.complete, sample.estimated_rows, sum(map(len, sample.runs))) == (True, 130, 130)


@pytest.mark.parametrize("form", ["csv", "parquet", "arrow", "csv.gz", "table"])
def test_a_large_sample_spans_the_data_where_it_can_seek(form, tmp_path, limits):
    limits(whole_sample_bytes=1 << 20)
    count = 600_000
    big = pa.table({"n": np.arange(count) + 10**6})
    data = big if form == "table" else saved(tmp_path, encoded(big, form, 200_000))
    sample = open_source(data, ReadOptions(block_bytes=1 << 20)).sample(["n"])
    seen = np.concatenate([run["n"].to_numpy() for run in sample.runs]) - 10**6
    assert (sample.complete, sample.spread) == (False, form != "csv.gz")
    assert (np.diff(seen) > 0).all()
    assert (seen[0], seen[-1] == count - 1) == (0, sample.spread)
    assert len(seen) <= 1 << 17
    assert sample.estimated_rows == pytest.approx(count, rel=0.3 if form == "csv.gz" else 0.001)


def test_an_empty_column_is_looked_up_further_on(tmp_path, limits):
    limits(whole_sample_bytes=1 << 10)
    path = saved(tmp_path, gzip.compress(b"y,late\n" + b"1,\n" * 200_000 + b"2,word\n"))
    assert kinds(path, block_bytes=1 << 16) == ["number", "text"]


@pytest.mark.parametrize("form", ["csv", "csv.gz", "parquet", "arrow", "arrows"])
def test_a_sample_of_standard_input_loses_no_rows(form, monkeypatch, limits):
    limits(whole_sample_bytes=1 << 10)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(encoded(table(0, 30_000), form, 5_000))))
    with open_source("-", ReadOptions(block_bytes=20_000), ["n"]) as source:
        sample = source.sample(source.names)
        assert not (source.repeatable or source.resumable or source.cheap or sample.complete)
        blocks = list(source.blocks(sample.columns))
    assert rows_of(blocks) == rows(30_000)
    last = blocks[-1].place(len(blocks[-1].decode().table) - 1)
    assert last == "standard input, " + ("line 30001" if "csv" in form else "row 30000")


@posix_only
def test_a_named_pipe_is_read_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=saved, args=(tmp_path, encoded(table(0, 30_000), "csv"), "pipe"))
    writer.start()
    with open_source(tmp_path / "pipe", ReadOptions()) as source:
        assert rows_of(source.blocks(COLUMNS)) == rows(30_000)
        with pytest.raises(DataError, match="twice"):
            list(source.blocks(COLUMNS))
    writer.join()


def test_folders_and_globs_hold_only_data(tmp_path):
    folder = tmp_path / "sales [2024]"
    saved(folder, "y\n1\n", "a.csv")
    saved(folder, "y\n2\n", "more/b")
    for name in ("_SUCCESS", ".hidden", "m.sgd", "m.sgd.ckpt", "m.lock", "_temporary/0.csv", "x.spool", "x.tmp/0"):
        saved(folder, "z\n9\n", name)
    saved(folder, b"streamgd\0\0", "model")
    saved(folder, "", "empty.csv")
    assert read(folder) == read(tmp_path / "sales*" / "**") == read(folder.as_uri()) == [(1,), (2,)]
    assert open_source(folder, ReadOptions()).paths == [folder / "a.csv", folder / "more/b"]


def test_wrong_paths(tmp_path):
    saved(tmp_path, "y\n1\n", "sales.csv")
    (tmp_path / "void").mkdir()
    for name, message in {"sale.csv": "Did you mean.*sales", "*.tsv": "No file", "void": "no data"}.items():
        with pytest.raises(DataError, match=message):
            read(tmp_path / name)


@pytest.mark.parametrize("folder", ["k=screen.lock", "k=_x", "k=.x", "k=a.tmp", "_k=a", ".k=a", "screen.lock"])
def test_partitions_are_data_whatever_their_names(folder, tmp_path):
    saved(tmp_path, "y\n1\n", f"{folder}/0.csv")
    assert read(tmp_path, ["y"]) == [(1,)]


@posix_only
def test_a_file_redirected_to_standard_input_is_an_input(tmp_path, monkeypatch):
    path = saved(tmp_path, "y\n1\n")
    with path.open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert [path.samefile(other) for other in open_source("-", ReadOptions()).paths] == [True]


def test_changes(tmp_path):
    def changes(folder, **options):
        return open_source(folder, ReadOptions()).describe_change(fingerprint, **options)

    first, copy = tmp_path / "first", tmp_path / "copy"
    path = saved(first, "y\n1\n", "a.csv")
    fingerprint = json.loads(json.dumps(open_source(first, ReadOptions()).fingerprint()))
    assert changes(first) is None
    shutil.copytree(first, copy)
    os.utime(copy / "a.csv", ns=(1, 1))
    assert changes(copy) == "a.csv was modified"
    (copy / "a.csv").rename(copy / "z.csv")
    assert changes(copy) == "a.csv was replaced by z.csv"
    assert changes(copy, trust_times=False) is None
    saved(copy, "y\n1\n", "a.csv")
    assert changes(copy, trust_times=False) == "z.csv was added"
    path.write_bytes(b"y\n2\n")
    assert changes(first, trust_times=False) == "a.csv was modified"
    path.write_bytes(b"y\n22\n")
    assert changes(first) == "a.csv changed in size from 4 to 5 bytes"


@pytest.mark.parametrize("form", ["csv", "csv.gz", "parquet", "arrow", "arrows"])
@pytest.mark.parametrize("change", ["cut", "appended", "edited", "replaced"])
@pytest.mark.parametrize("blocks_before", [0, 1])
def test_a_file_that_changes_while_it_is_read_is_refused(form, change, blocks_before, tmp_path):
    if WINDOWS and change == "replaced" and blocks_before:
        pytest.skip("Windows removes no file that is open")
    content = encoded(table(1_000, 4_000), form, 500)
    path = saved(tmp_path, content)
    os.utime(path, ns=(1, 1))
    source = open_source(path, ReadOptions(block_bytes=1_000))
    source.shards(1)
    blocks = pickle.loads(pickle.dumps(source)).blocks(COLUMNS)
    rows_of(islice(blocks, blocks_before))
    if change == "replaced":
        path.unlink()
    path.write_bytes({"cut": content[:2_000], "appended": content * 2}.get(change, content[::-1]))
    with pytest.raises(DataError, match=r"data\.csv changed while"):
        rows_of(blocks)


def test_reading_imports_neither_pandas_nor_numba(tmp_path):
    script = """if True:
        import sys
        from streamgd.data import ReadOptions, conform, open_source
        conform({"a": [1, None], "b": ["x", None], "c": [[1, 2], [3, 4]]})
        for path in sys.argv[1:]:
            source = open_source(path, ReadOptions(on_bad_rows="skip"))
            for block in source.blocks(source.sample(source.names).columns, keep=source.names[:1]):
                block.decode()
        print(sorted({"pandas", "numba"} & set(sys.modules)))
    """
    typed = table(0, 3).append_column("t", pa.array([1, 2, None], pa.timestamp("ns")))
    paths = [saved(tmp_path, encoded(typed, form), f"k=1/{form}") for form in ("csv", "parquet", "arrow")]
    messy = saved(tmp_path, "a;b;c;d\n1.000,5;31/01/2024;True; é\nx;;;7.0\n1\n2;;;b\n")
    result = subprocess.run([sys.executable, "-c", script, *paths, tmp_path / "k=1", messy], capture_output=True)
    assert result.stdout.strip() == b"[]", result.stderr
