"""Small files and row groups are read as a few blocks, with nothing else changed."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from data.reading import contents, rows_of

import streamgd
from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import Cursor, ReadOptions, open_source

COLUMNS = [Column("y", "number"), Column("town", "text")]
TABLE = pa.table({"y": np.arange(600.0), "town": [f"t{n % 7}" for n in range(600)]})
ROWS = [tuple(row.values()) for row in TABLE.to_pylist()]


def scattered(folder, kind, table=TABLE):
    if kind == "groups":
        pq.write_table(table, folder / "all.parquet", row_group_size=10)
    for n in range(0 if kind == "groups" else 60):
        write = pyarrow.csv.write_csv if kind == "csv" else pq.write_table
        write(table.slice(10 * n, 10), folder / f"{n:02}.{kind}")
    return folder


@pytest.mark.parametrize("kind", ["csv", "parquet", "groups"])
def test_small_chunks_keep_their_cursors(tmp_path, kind):
    source = open_source(scattered(tmp_path, kind), ReadOptions(block_bytes=3000))
    blocks = list(source.blocks(COLUMNS))
    origins = [(0, 0, n) if kind == "groups" else (n // 10, 0, n % 10) for n in range(600)]
    assert 1 < len(blocks) < 12
    assert contents(blocks) == (ROWS, origins)
    assert [block.end for block in source.blocks(COLUMNS, blocks[0].end)] == [block.end for block in blocks[1:]]
    inside = Cursor(0, 13, 130) if kind == "groups" else Cursor(13)  # as in a released checkpoint
    assert contents(source.blocks(COLUMNS, inside)) == (ROWS[130:], origins[130:])
    shared = [block for shard in source.shards(1000) for block in source.blocks(COLUMNS, *shard)]
    assert contents(shared) == (ROWS, origins)
    source.by_block = True  # as when a released checkpoint is resumed
    released = [(0, n // 10, n % 10) for n in range(600)] if kind == "groups" else origins
    assert contents(source.blocks(COLUMNS)) == (ROWS, released)


@pytest.mark.parametrize(
    ("kind", "place"), [("csv", "37.csv, line 6"), ("parquet", "37.parquet, row 5"), ("groups", "row 375")]
)
def test_a_bad_row_is_placed_in_its_own_file(tmp_path, kind, place):
    weights = np.where(np.arange(600) == 374, -1.0, 1.0)
    with pytest.raises(DataError, match=f"{place}: 'w' is -1"):
        streamgd.train(scattered(tmp_path, kind, TABLE.append_column("w", [weights])), "y", weight="w")


def test_files_that_are_stored_differently_share_a_block(tmp_path):
    (tmp_path / "0.csv").write_text("y;town\n1,5;a\n1,250;b\n")
    (tmp_path / "1.csv").write_text("y,town\n1.250,c\n")
    for n in (2, 3):
        towns = pa.array([f"{n}-{k}" for k in range(100)]).dictionary_encode().cast(pa.dictionary("int8", "string"))
        pq.write_table(pa.table({"y": range(100), "town": towns}), tmp_path / f"{n}.parquet")
    pq.write_table(pa.table({"y": [7.5]}), tmp_path / "4.parquet")
    (tmp_path / "5.csv").write_text("y,town\n8,d\noops,e\n")
    [block] = open_source(tmp_path, ReadOptions(on_bad_rows="skip"), ["y"]).blocks(COLUMNS)
    coded = [(k, f"{n}-{k}") for n in (2, 3) for k in range(100)]
    assert rows_of([block]) == [(1.5, "a"), (1.25, "b"), (1.25, "c"), *coded, (7.5, None), (8, "d"), (None, None)]
    assert np.flatnonzero(block.decode().bad).tolist() == [205]
    with pytest.raises(DataError, match=r"5\.csv, line 3: column 'y' has 'oops'"):
        rows_of(open_source(tmp_path, ReadOptions(), ["y"]).blocks(COLUMNS))
