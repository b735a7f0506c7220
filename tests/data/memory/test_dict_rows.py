"""Dict rows mean what the same rows mean in a file."""

import csv
import datetime as dt
import json
import weakref
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from data.reading import kinds, read, saved, score

import streamgd
from streamgd.core.errors import DataError
from streamgd.core.schema import Column

ROWS = [
    {
        "x": n / 4 if n % 5 else n,
        "zip": f"0{n % 3}134",
        "id": 2**63 + n % 2,
        "day": f"2024-01-{n % 28 + 1:02}",
        "user": {"age": n % 7, **({"os": "ios"} if n % 3 else {})},
        "cart": {f"k{n % 70}": n % 4 + 1},
        "tags": ["a", "b"][: n % 3],
        "v": [n % 2, n % 11 / 2],
        "y": n % 7 + n / 4 + n % 13,
        **({"flag": n % 4 == 0} if n % 2 == 0 else {}),
    }
    for n in range(200)
]


@pytest.mark.parametrize("given", [list, iter])
def test_rows_give_the_model_of_their_json_lines(given, tmp_path):
    path = saved(tmp_path, "\n".join(map(json.dumps, ROWS)))
    assert read(given(ROWS), block_bytes=5000) == read(path)
    model, expected = streamgd.train(given(ROWS), "y"), streamgd.train(path, "y")
    assert model.coefficients == pytest.approx(expected.coefficients)
    assert model.predict(given(ROWS)) == pytest.approx(expected.predict(path))
    assert model.evaluate(given(ROWS))["rmse"] == pytest.approx(expected.evaluate(path)["rmse"])
    assert list(streamgd.read_rows(given(ROWS), "y")) == list(streamgd.read_rows(path, "y"))


def test_a_dict_reader_gives_the_rows_of_its_file(tmp_path):
    path = saved(tmp_path, "x,zip,day,ok,word\n1.5,02134,2024-01-31,true,NA\n,94110,,FALSE,b\nNA,,2024-02-01,,\n")
    assert read(csv.DictReader(path.read_text().splitlines())) == read(path)
    assert read(csv.DictReader(["x;y", "1.000,5;2"], delimiter=";"), decimal=",") == [(1000.5, 2)]


def test_values_of_python_and_numpy():
    first = {"day": dt.date(1970, 1, 2), "price": Decimal("1.50"), "n": np.int8(3), "v": np.ones(2, "f4"), 7: {"a"}}
    second = {"day": float("nan"), "price": 2, "n": None, "v": (Decimal(2), 3), 7: set()}
    assert kinds([first, second]) == ["time", "number", "number", "vector", "sparse"]
    assert read([first, second]) == [(86_400, 1.5, 3, [1, 1], [("a", 1)]), (None, 2, None, [2, 3], [])]


@pytest.mark.parametrize("given", [list, iter])
@pytest.mark.parametrize("bad", [{"x": "two"}, {"x": 10**5000}, {"v": "ab"}, {"x": 1, None: ["2"]}, [1]], ids=type)
def test_a_bad_row_is_named_or_skipped(bad, given):
    rows, columns = [{"x": 1, "v": [1, 2]}] * 30 + [bad], [Column("x", "number"), Column("v", "vector", 2)]
    with pytest.raises(DataError, match=r"the data, row 31: .*--on-bad-rows skip"):
        score(given(rows), columns, block_bytes=1000)
    assert score(given(rows), columns, on_bad_rows="skip")[29:] == [(1, [1, 2]), (None, None)]


def test_a_key_that_comes_late_in_an_iterator_is_named():
    rows = [{"x": n % 5, "y": n % 5} for n in range(10_100)] + [{"user": {"age": n}, "y": 3 * n} for n in range(50)]
    assert any("Left out 'user.age'" in note for note in streamgd.train(iter(rows), "y").summary()["notes"])
    for model in streamgd.train(rows, "y"), streamgd.train(iter(rows), "y", features=["x", "user.age"]):
        assert model.coefficients["user.age"] == pytest.approx(3)


def test_an_iterator_may_reuse_its_dict_and_is_not_held():
    class Word(str):
        pass

    alive, counts = weakref.WeakSet(), []

    def rows():
        row = {}
        for n in range(40_000):
            row["word"] = Word(n)
            alive.add(row["word"])
            counts.append(len(alive))
            yield row

    assert score(rows(), [Column("word", "text")], block_bytes=50_000) == [(str(n),) for n in range(40_000)]
    assert max(counts) < 15_000


def test_dicts_of_columns_stay_tables():
    assert read([{"x": [1, 2]}, {"x": np.array([3])}]) == [(1,), (2,), (3,)]
    assert read([{"v": [1, 2]}, {"v": [3, 4], "x": 5}]) == [([1, 2], None), ([3, 4], 5)]


def refilled(rows):
    """Yield the rows in one dict, whose inner dict and list are filled again too."""
    row = {"user": {}, "v": [0, 0]}
    for source in rows:
        row["user"]["age"], row["v"][:], row["y"] = source["user"]["age"], source["v"], source["y"]
        yield row


def test_an_iterator_may_reuse_what_is_inside_its_rows():
    assert read(refilled(ROWS)) == [(row["user"]["age"], row["v"], row["y"]) for row in ROWS]


@pytest.mark.parametrize("given", [list, iter, refilled])
def test_learn_many_takes_rows_as_learn_one_does(given):
    rows = [row | {"n": str(n % 7), "region": ["NA", "EU", "AS"][n % 3]} for n, row in enumerate(ROWS[:40])]
    one, many, y = streamgd.Model(), streamgd.Model(), np.arange(40.0) % 7
    for row, target in zip(given(rows), y, strict=True):
        one.learn_one(row, target)
    many.learn_many(given(rows), y)
    assert many.coefficients == one.coefficients
    assert many._margin_many(given(rows)).ravel().tolist() == [one.margin_one(row) for row in given(rows)]


def test_a_column_of_dicts_is_refused_by_a_model_that_has_their_keys():
    model = streamgd.train(ROWS, "y", features=["x", "user.age"])
    for users in [{"age": 1}, {"age": 2}], [{"age": 1, "home": {}}, None], pa.array([{"age": 1}, None]):
        with pytest.raises(DataError, match=r"'user' holds objects.*json_normalize"):
            model._margin_many({"x": [1, 2], "user": users})


@pytest.mark.parametrize("joined", ["from events", "by warm start"])
def test_a_map_that_has_joined_is_read_from_rows_and_lines(joined, tmp_path):
    model = streamgd.train({"z": [1, 2, 3] * 9, "y": [1, 2, 4] * 9}, "y")
    rows = [{"z": n % 3, "u": {f"k{n % 80}": 1}, "y": n % 80} for n in range(240)]
    if joined == "by warm start":
        model = streamgd.train(rows, "y", warm_start=model)
    else:
        model.configure(grow=True)
        for row in rows:
            model.learn_one({"z": row["z"], "u": row["u"]}, row["y"])
    expected = [model.predict_one(row) for row in rows[:9:3]]
    assert len(set(expected)) == 3
    for data in rows[:9:3], saved(tmp_path, "\n".join(map(json.dumps, rows[:9:3]))):
        assert model.predict(data) == pytest.approx(expected)
        assert streamgd.train(data, "y", warm_start=model).coefficients.keys() == model.coefficients.keys()


@pytest.mark.parametrize("as_rows", [False, True])
def test_strings_in_rows_and_lines_have_the_decimal_mark_of_the_model(as_rows, tmp_path):
    lines = ["x;y", *(f"{n},5;{n},5" for n in range(30))]
    data = list(csv.DictReader(lines, delimiter=";")) if as_rows else saved(tmp_path, "\n".join(lines))
    model = streamgd.train(data, "y", decimal=",")
    for values, expected in {("1.250",): [1250], ("2,5", 1.25, "1.250", 7, True): [2.5, 1.25, 1250, 7, 1]}.items():
        rows = [{"x": value} for value in values]
        path = saved(tmp_path, "\n".join(map(json.dumps, rows)), "rows.jsonl")
        for found in model.predict(rows), model.predict(path), model._margin_many(rows).ravel():
            assert found == pytest.approx(expected)


@pytest.mark.parametrize("value", [True, np.True_, np.array(1)], ids=repr)
def test_a_row_may_have_any_single_value_for_a_number(value):
    model = streamgd.train({"x": [0, 1, 2], "y": [0, 5, 10]}, "y")
    assert [*model.predict([{"x": value}]), *model.predict({"x": [value]})] == pytest.approx([5, 5])
