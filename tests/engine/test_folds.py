"""A row's fold, and whether it is held out, depend neither on the format nor on how the file is cut."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import streamgd


def test_the_same_table_gives_the_same_choice_and_loss(tmp_path, request):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6, 700))
    table = pa.table({f"x{j}": x for j, x in enumerate(X)} | {"y": X[0] + 3 * rng.normal(size=700)})

    def outcome(data):
        model = streamgd.train(data, "y", l2="auto", holdout=0.3)
        return model.describe()["l2"], model.summary()["holdout_loss"], model.summary()["rows"]

    expected = pytest.approx(outcome(table), rel=1e-6)
    pyarrow.csv.write_csv(table, tmp_path / "text")
    assert outcome(tmp_path / "text") == expected
    request.getfixturevalue("small_blocks")
    assert outcome(table) == expected
    for rows in (7, 333, 700):
        pq.write_table(table, tmp_path / "parquet", row_group_size=rows)
        assert outcome(tmp_path / "parquet") == expected
        for new in (pa.ipc.new_file, pa.ipc.new_stream):
            with new(tmp_path / "arrow", table.schema) as writer:
                writer.write_table(table, rows)
            assert outcome(tmp_path / "arrow") == expected
