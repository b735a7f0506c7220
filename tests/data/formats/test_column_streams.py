"""Chunks of a Parquet file may be read by any thread, in any order."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, open_source
from streamgd.data.formats.column_streams import recut


@pytest.mark.parametrize("size", [1, 7, 10, 100])
@pytest.mark.parametrize("cuts", [[0, 10, 20, 40], [13, 20, 21, 39], [39, 40]])
def test_rows_between_cuts(size, cuts):
    batches = (batch for batch in pa.table({"n": range(40)}).to_batches(size))
    assert [rows["n"].to_pylist() for rows in recut(batches, cuts)] == [[*range(*ends)] for ends in pairwise(cuts)]


def blocks_of(path, table):
    columns = [Column(field.name, "text" if field.type == pa.string() else "number") for field in table.schema]
    with open_source(path, ReadOptions(block_bytes=20_000), []) as source:
        return list(source.blocks(columns))


@pytest.mark.parametrize(("rows", "columns"), [(30_000, 5), (150, 1200)])
def test_blocks_in_reverse_on_threads(tmp_path, rows, columns):
    rng = np.random.default_rng(0)
    table = pa.table({f"x{j}": rng.normal(size=rows) for j in range(columns)} | {"t": [f"v{n}" for n in range(rows)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=rows // 2, dictionary_pagesize_limit=2000)
    blocks = blocks_of(tmp_path / "a.parquet", table)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda block: block.decode().table.cast(table.schema), blocks[::-1]))
    assert len(parts) > 4 and pa.Table.from_batches(parts[::-1]).equals(table)


def test_a_change_after_a_block_was_drawn_is_noticed(tmp_path):
    table = pa.table({"x": np.arange(30_000.0)})
    pq.write_table(table, tmp_path / "a.parquet")
    blocks = blocks_of(tmp_path / "a.parquet", table)
    blocks[0].decode()
    pq.write_table(table[::-1][1:], tmp_path / "a.parquet")
    with pytest.raises(DataError, match="changed while"):
        blocks[1].decode()
