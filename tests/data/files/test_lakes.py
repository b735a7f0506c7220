"""Delta tables are read as their logs say. Iceberg and Hudi tables are refused."""

import json
import shutil
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from data.reading import kinds, read, rows_of, saved
from deltalake import DeltaTable, Field, write_deltalake

import streamgd
from streamgd.core.errors import DataError
from streamgd.core.schema import Column
from streamgd.data import ReadOptions, open_source


def append(table, *numbers, **options):
    write_deltalake(table, pa.table({"n": numbers}), mode="append", **options)


def edit_log(table, edit, version=0):
    path = table / "_delta_log" / f"{version:020}.json"
    actions = [json.loads(line) for line in path.read_text().splitlines()]
    edit({verb: fields for action in actions for verb, fields in action.items()})
    path.write_text("\n".join(map(json.dumps, actions)))


def test_removed_files_are_not_read_however_the_table_is_reached(tmp_path):
    table = tmp_path / "lake" / "sales"
    for numbers in ([1, 2], [3, 4]):
        write_deltalake(table, pa.table({"n": numbers, "k": ["7", "a b/%20"]}), mode="overwrite", partition_by="k")
    expanded = sorted(table.glob("*/*.parquet"))
    assert len(expanded) == 4
    for data in (table, table.parent, table / "*" / "*.parquet", table / "k=7" / "..", table.as_uri(), expanded):
        assert sorted(read(data)) == [(3, "7"), (4, "a b/%20")]
    assert read(table / "k=7") == [(3, "7")]


def test_a_column_added_later_and_a_null_partition(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": [1], "k": [5]}), partition_by="k")
    later = pa.table({"n": [2], "k": pa.array([None], pa.int64()), "z": ["x"]})
    write_deltalake(tmp_path, later, mode="append", schema_mode="merge")
    assert read(tmp_path, ["n", "k", "z"]) == [(1, 5, None), (2, None, "x")]


def test_the_schema_decides_the_columns(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": [1], "gone": [5], "k": ["a"]}), partition_by="k")
    DeltaTable(tmp_path).alter.add_columns([Field("later", "double")])

    def drop(actions):
        schema = json.loads(actions["metaData"]["schemaString"])
        schema["fields"] = [field for field in schema["fields"] if field["name"] != "gone"]
        actions["metaData"]["schemaString"] = json.dumps(schema)

    edit_log(tmp_path, drop, version=1)
    [(X, _)] = streamgd.read_batches(tmp_path, "n", features=["k", "later"])
    assert X.to_pylist() == [{"k": "a", "later": None}]
    assert read(tmp_path) == [(1, "a", None)]
    with pytest.raises(DataError, match="no column 'gone'"):
        read(tmp_path, ["gone"])
    write_deltalake(tmp_path, pa.table({"other": [2]}), mode="append", schema_mode="merge")
    assert sorted(read(tmp_path, ["n", "other"]), key=str) == [(1, None), (None, 2)]


def test_partitions_have_the_types_of_the_schema(tmp_path):
    columns = {
        "n": [1, 2],
        "code": ["007", None],
        "day": [date(2024, 1, 2), None],
        "at": [datetime(2024, 1, 2, 3, 4, 5, 6, UTC), None],
        "price": [Decimal("1.500"), None],
        "open": [True, None],
    }
    write_deltalake(tmp_path, pa.table(columns), partition_by=list(columns)[1:])
    assert kinds(tmp_path) == kinds(pa.table(columns))
    assert sorted(read(tmp_path)) == read(pa.table(columns))


@pytest.mark.parametrize("lost", [1, 2])
def test_a_missing_file_is_refused(lost, tmp_path, monkeypatch):
    append(tmp_path / "t", 1)
    append(tmp_path / "t", 2)
    for path in list(tmp_path.glob("t/*.parquet"))[:lost]:
        path.unlink()
    monkeypatch.chdir(tmp_path / "t")
    for data in (tmp_path, tmp_path / "t", "*", "../t/*", tmp_path / "**"):
        with pytest.raises(DataError, match="is missing"):
            read(data)


@pytest.mark.parametrize("own_files", [0, 1])
def test_a_shallow_clone_is_refused_however_it_is_reached(own_files, tmp_path):
    clone = tmp_path / "lake" / "clone"
    append(tmp_path / "lake" / "other", 0)
    for number in range(1 + own_files):
        append(clone, number)

    def move(actions):
        actions["add"]["path"] = (clone / actions["add"]["path"]).rename(tmp_path / "source.parquet").as_uri()

    edit_log(clone, move)
    for data in (clone, clone.parent, clone / ("*.parquet" if own_files else "*")):
        with pytest.raises(DataError, match="shallow clone"):
            read(data)


def test_an_empty_table_beside_another(tmp_path):
    DeltaTable.create(tmp_path / "empty", pa.schema({"n": pa.int64(), "k": pa.string()}), partition_by="k")
    append(tmp_path / "filled", 1)
    assert read(tmp_path) == [(1,)]
    with pytest.raises(DataError, match="holds no data files"):
        read(tmp_path / "empty")


def test_deletion_vectors_are_refused_once_there_is_one(tmp_path):
    append(tmp_path, 1, 2, configuration={"delta.enableDeletionVectors": "true"})
    assert read(tmp_path) == [(1,), (2,)]
    vector = {"storageType": "u", "pathOrInlineDv": "a" * 20, "offset": 1, "sizeInBytes": 34, "cardinality": 1}
    edit_log(tmp_path, lambda actions: actions["add"].update(deletionVector=vector))
    with pytest.raises(DataError, match="uses deletion vectors"):
        read(tmp_path)


def test_column_mapping_is_refused(tmp_path):
    append(tmp_path, 1, configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(DataError, match="uses column mapping"):
        read(tmp_path)


def test_a_damaged_log_and_an_absent_library(tmp_path, monkeypatch):
    append(tmp_path, 1)
    saved(tmp_path, "{no", f"_delta_log/{0:020}.json")
    with pytest.raises(DataError, match="log cannot be read"):
        read(tmp_path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(DataError, match="delta extra"):
        read(tmp_path)


@pytest.mark.parametrize(("marker", "kind"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")])
def test_other_table_formats_are_refused(marker, kind, tmp_path):
    saved(tmp_path, "n\n1\n", "t/data/0.csv")
    saved(tmp_path, "{}", f"t/{marker}")
    for data in (tmp_path, tmp_path / "t" / "data", tmp_path / "t" / "data" / "*"):
        with pytest.raises(DataError, match=kind):
            read(data)


@pytest.mark.parametrize("log", ["whole", "cleaned"])
def test_compacted_rows_are_not_learned_twice(log, tmp_path):
    table = tmp_path / "first"
    append(table, 1)
    append(table, 2)
    records = open_source(table, ReadOptions()).compare().records
    DeltaTable(table).optimize.compact()
    DeltaTable(table).update({"n": "n + 10"})
    if log == "cleaned":
        DeltaTable(table).create_checkpoint()
        for version in range(3):
            (table / "_delta_log" / f"{version:020}.json").unlink()
    append(table, 3)
    append(table, 4)
    moved = shutil.move(table, tmp_path / "moved")
    found = open_source(moved, ReadOptions()).compare(records)
    assert (len(found.learned), len(found.changed)) == (0, 3)
    assert rows_of(found.unlearned.blocks([Column("n", "number")])) in ([(3,), (4,)], [(4,), (3,)])
    assert open_source(moved, ReadOptions()).compare(found.records).unlearned is None
