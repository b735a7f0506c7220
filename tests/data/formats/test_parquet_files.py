import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.reading import kinds, read, saved, score

import streamgd
from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, open_source


def written(folder, columns, name="data.parquet", **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), folder / name, **options)
    return folder / name


TYPES = [
    (pa.array([200, None], pa.uint8()), "number", 200),
    (pa.array([np.float16(1.5), None]), "number", 1.5),
    (pa.array([Decimal("1003.858"), None]), "number", 1003.858),
    (pa.array([dt.timedelta(minutes=1), None]), "number", 60),
    (pa.array([True, None]), "boolean", True),
    (pa.array([dt.date(1970, 1, 2), None]), "time", 86_400),
    (pa.array([1_500_000_000, None], pa.timestamp("ns", "Asia/Tokyo")), "time", 1.5),
    (pa.array([dt.time(0, 1), None]), "time", 60),
    (pa.array(["1970-01-02", None]), "time", 86_400),
    (pa.array([b"NA", b""]), "text", "NA"),
    (pa.array(["12", None], pa.large_string()), "text", "12"),
    (pa.array(["a", ""]).dictionary_encode(), "text", "a"),
    (pa.array([[1, 2], None], pa.list_(pa.float32())), "vector", [1, 2]),
    (pa.array([None, None]), "number", None),
]


@pytest.mark.parametrize(("array", "kind", "first"), TYPES, ids=[str(case[0].type) for case in TYPES])
@pytest.mark.parametrize("dictionary", [True, False])
def test_types(array, kind, first, dictionary, tmp_path):
    path = written(tmp_path, {"v": array}, use_dictionary=dictionary)
    assert kinds(path) == [kind]
    assert read(path) == [(first,), (None,)]


def test_what_cannot_be_learned_can_be_left_out(tmp_path):
    path = written(tmp_path, {"a": [{"b": 1}, {"b": 2}], "ragged": [[1], [1, 2, 3]], "y": [1, 2]})
    for name in ("a", "ragged"):
        with pytest.raises(DataError, match=f"'{name}'.*--ignore"):
            read(path, [name])
    assert read(path, ["y"]) == [(1,), (2,)]


def test_a_value_that_does_not_fit_is_placed(tmp_path):
    path = written(tmp_path, {"v": [[1, 2], [3, 4], [5]], "b": [b"a", b"b", b"\xff"]}, row_group_size=2)
    with pytest.raises(DataError, match=r"data\.parquet, row 3: column 'v' has \[5\]"):
        score(path, [Column("v", "vector", 2)])
    with pytest.raises(DataError, match=r"row 3: column 'b'.*not UTF-8"):
        score(path, [Column("b", "text")])
    with pytest.raises(DataError, match="row 1: column 'v' holds values of type list"):
        score(path, [Column("v", "number")])
    assert score(path, [Column("v", "vector", 2)], on_bad_rows="skip") == [([1, 2],), ([3, 4],), (None,)]


def test_damage_is_refused(tmp_path):
    options = {"compression": None, "use_dictionary": False, "write_page_checksum": True}
    data = written(tmp_path, {"v": np.arange(1000.0)}, **options).read_bytes()
    for spoilt in (data[:4000] + b"\xff" + data[4001:], data[:4000]):
        with pytest.raises(DataError, match=r"spoilt\.parquet cannot be read"):
            read(saved(tmp_path, spoilt, "spoilt.parquet"))


@pytest.mark.parametrize("write_page_index", [False, True])
def test_files_joined_by_cat_are_refused(tmp_path, write_page_index):
    path = written(tmp_path, {"u": np.arange(9.0), "v": np.arange(9.0)}, write_page_index=write_page_index)
    assert len(read(path)) == 9
    with pytest.raises(DataError, match="several Parquet files"):
        read(saved(tmp_path, 2 * path.read_bytes(), "joined.parquet"))


def test_blocks_are_sized_in_bytes_and_stay_within_a_row_group(tmp_path):
    path = written(tmp_path, {f"x{i}": np.arange(250.0) for i in range(10)}, row_group_size=100)
    blocks = list(open_source(path, ReadOptions(block_bytes=2_000)).blocks([Column("x0", "number")]))
    assert [block.start.offset for block in blocks] == [0, 50, 100, 150, 200]


def test_ranges_cover_all_files(tmp_path):
    written(tmp_path, {"y": [0, 1], "gaps": [1.0, 2.0]}, "a.parquet")
    written(tmp_path, {"Y": [5, -2], "gaps": pa.array([None, None], pa.float64())}, "b.parquet")
    assert open_source(tmp_path, ReadOptions()).sample(["y", "gaps"]).ranges == {"y": (-2, 5)}


def test_hive_partitions(tmp_path):
    lake = tmp_path / "run=3"
    written(lake, {"y": [1]}, "year=2023/city=S%C3%A3o%20Paulo/0.parquet")
    written(lake, {"y": [2]}, "year=2024/city=__HIVE_DEFAULT_PARTITION__/0.parquet")
    saved(lake, "", "_SUCCESS")
    rows = [(1, 2023, "São Paulo"), (2, 2024, None)]
    assert read(lake) == read(f"{lake}/*/*/*.parquet") == read(sorted(lake.rglob("*.parquet"))) == rows
    assert read(lake / "year=2024", ["year", "run"]) == [(2024, 3)]


@pytest.mark.parametrize("group_rows", [140_000, 280_000])
def test_blocks_that_share_a_dictionary_are_read_as_plain_text_is(tmp_path, group_rows):
    """New levels, nulls and a spelling to mend each turn up late in a row group."""
    rng, rows = np.random.default_rng(0), 280_000
    late = np.arange(rows) > 250_000
    user, shop = np.arange(rows) // 100, rng.integers(3, size=rows)
    columns = {
        "user": pa.array(user).cast(pa.string()),
        "x": rng.normal(size=rows),
        "shop": pa.array(["a", "b", "c", " a"]).take(pa.array(shop + late, mask=late & (user % 2 == 0))),
        "day": pa.array(["mon", "tue"]).take(pa.array(user % 2, mask=late & (shop == 0))),
        "y": rng.normal(size=rows) + shop + user % 7,
    }
    coded = written(tmp_path, columns, "coded.parquet", row_group_size=group_rows)
    plain = written(tmp_path, columns, "plain.parquet", row_group_size=group_rows, use_dictionary=False)
    expected = streamgd.train(plain, target="y", solver="sgd", epochs=1, threads=1)
    model = streamgd.train(coded, target="y", solver="sgd", epochs=1, threads=3)
    assert model.coefficient_table() == expected.coefficient_table()
    np.testing.assert_array_equal(model.predict(coded), expected.predict(plain))
