"""Folders whose files do not all have the same columns."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.reading import read, saved, score

import streamgd
from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, open_source


@pytest.mark.parametrize("holder", [0, 17, 39])
def test_a_column_of_one_file_is_found_and_sampled(holder, tmp_path, limits):
    limits(whole_sample_files=4)
    for number in range(40):
        content = f"y,day,shop\n{number},31/01/2024,a\n" if number == holder else f"Y\n{number}\n"
        saved(tmp_path, content, f"{number:02}.csv")
    source = open_source(tmp_path, ReadOptions())
    sample = source.sample(source.names)
    assert [column.kind for column in sample.columns] == ["number", "time", "text"]
    assert {value for run in sample.runs for value in run["shop"].to_pylist()} == {None, "a"}
    assert source.notes == ["39 of 40 files have no column 'day' or 'shop', so the values there are missing."]
    assert read(tmp_path) == [(n, 1706659200, "a") if n == holder else (n, None, None) for n in range(40)]


@pytest.mark.parametrize("form", ["csv", "parquet", "tables"])
def test_rows_of_a_file_without_the_target_are_counted(form, tmp_path):
    tables = [pa.table({"x": [1, 2]}), pa.table({"x": [1, 2, 3], "y": [2.5, 4.5, 6.5]})]
    for number, table in enumerate(tables):
        getattr(table.to_pandas(), "to_csv" if form == "csv" else "to_parquet")(tmp_path / str(number), index=False)
    data = tables if form == "tables" else tmp_path
    assert read(data, ["y"]) == [(None,), (None,), (2.5,), (4.5,), (6.5,)]
    assert streamgd.train(data, target="y").coefficients["x"] == pytest.approx(2)


@pytest.mark.parametrize(("lacking", "ids"), [("a", [None, "7"]), ("c", [7, None])])
def test_a_kept_column_is_text_if_the_first_file_lacks_it(lacking, ids, cli, tmp_path):
    streamgd.train({"x": [1, 2, 3], "y": [2.5, 4.5, 6.5]}, "y", model=tmp_path / "m")
    (tmp_path / "rows").mkdir()
    pq.write_table(pa.table({"x": [1]}), tmp_path / "rows" / lacking)
    pq.write_table(pa.table({"x": [2], "id": [7]}), tmp_path / "rows" / "b")
    assert cli("predict m rows --keep id --output out.parquet")[0] == 0
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == ids


def test_a_column_that_no_file_has_is_refused(tmp_path):
    saved(tmp_path, "x\n1\n", "a.csv")
    saved(tmp_path, "x,age\n1,2\n", "b.csv")
    with pytest.raises(DataError, match=r"no column 'ages'\. Did you mean 'age'"):
        score(tmp_path, [Column("ages", "number")])


@pytest.mark.parametrize("content", ["Sales by month\n", "3,4\n5,6\n"], ids=["readme", "no header"])
def test_an_unrelated_file_is_refused(content, tmp_path):
    for name in ("b.csv", "c.csv"):
        saved(tmp_path, "x,y\n1,2\n", name)
    saved(tmp_path, content, "a.txt")
    with pytest.raises(DataError, match=r"a\.txt has no column in common with .*b\.csv"):
        read(tmp_path)


def test_new_files_keep_the_columns_of_the_learned_ones(tmp_path):
    records = open_source(saved(tmp_path, "x,z\n1,2\n", "a.csv"), ReadOptions()).compare().records
    saved(tmp_path, "x\n3\n", "b.csv")
    rest = open_source(tmp_path, ReadOptions()).compare(records).unlearned
    blocks = rest.blocks(rest.sample(rest.names).columns)
    assert [block.decode().table.to_pydict() for block in blocks] == [{"x": [3], "z": [None]}]
    assert "no column 'z'" in rest.notes[0]
