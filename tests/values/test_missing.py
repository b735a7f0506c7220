"""Further spellings of a missing value apply to every source and kind of column."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.reading import kinds, read, saved

from streamgd.data import ReadOptions

MISSING = ("-999", "unknown", "-99.9", "1900-01-01")
DAY = 86_400.0


def test_in_text(tmp_path):
    rows = ["1,5;a;02/01/1970;true", "-999;-999.0;unknown;-999", "-999,00; unknown;01/01/1900;unknown"]
    path = saved(
        tmp_path, "\n".join(["x;level;day;flag", *rows, *["unknown;unknown;-999;-999"] * 5, "2;b;13/01/1970;false"])
    )
    assert kinds(path, missing=MISSING) == ["number", "text", "time", "boolean"]
    assert read(path, missing=MISSING) == [(1.5, "a", DAY, True), *[(None,) * 4] * 7, (2.0, "b", 12 * DAY, False)]


@pytest.mark.parametrize("stored", [False, True])
def test_in_typed_columns(tmp_path, stored):
    data = pa.table(
        {
            "whole": [1, -999],
            "narrow": np.float32([0.5, -99.9]),
            "level": pa.array(["a", "unknown"]).dictionary_encode(),
            "view": pa.array(["a", "-999.0"], pa.string_view()),
            "day": [dt.date(1970, 1, 2), dt.date(1900, 1, 1)],
            "iso": ["1970-01-02", "unknown"],
            "items": [[1.0, 2.0], [-999.0, 3.0]],
        }
    )
    if stored:
        pq.write_table(data, tmp_path / "data.parquet")
        data = tmp_path / "data.parquet"
    assert read(data, missing=MISSING) == [(1.0, 0.5, "a", "a", DAY, DAY, [1.0, 2.0]), (*[None] * 6, [None, 3.0])]


@pytest.mark.parametrize("given", ["-999, n.d.", ["-999", "n.d."], (-999, "n.d.")])
def test_ways_to_list_them(given):
    assert ReadOptions(missing=given).missing == ("-999", "n.d.")
