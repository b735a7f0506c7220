"""A value means the same in a file, a table, an event and SQL, and at scoring what it meant in training."""

import csv
import datetime as dt
import json
import pickle
import subprocess
import sys
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from databases import ENGINES, FAILURES, TABLE

import streamgd

LEVELS = {"categorical": "c"}
DAY, NOON = dt.date(2024, 1, 31), dt.datetime(2024, 1, 31, 12)
LATER = dt.datetime(2024, 2, 1, 0, 0, 0, 500_000)
# Each case has two values that mean different things, their type, and the options.
AWKWARD = {
    "decimal levels": ([Decimal("2.25"), Decimal("1.50")], pa.decimal128(5, 2), LEVELS),
    "whole decimal levels": ([Decimal("70.00"), Decimal("-7.00")], pa.decimal128(5, 2), LEVELS),
    "decimal zeros": ([Decimal(0), Decimal(1)], pa.decimal128(12, 9), LEVELS),
    "small float levels": ([0.5, 1e-5], None, LEVELS),
    "tiny and huge float levels": ([1e-9, 1e22], None, LEVELS),
    "whole float levels": ([7.0, 1e14], None, LEVELS),
    "single float levels": ([0.1, 19.67], pa.float32(), LEVELS),
    "long integer levels": ([2**62 + 1, 2**62 + 2], None, LEVELS),
    "boolean levels": ([False, True], None, LEVELS),
    "date levels": ([DAY, dt.date(1969, 1, 1)], None, LEVELS),
    "time levels": ([NOON, dt.datetime(2024, 2, 1)], None, LEVELS),
    "levels in milliseconds": ([NOON, LATER], pa.timestamp("ms"), LEVELS),
    "levels with a zone": ([NOON, LATER], pa.timestamp("us", "Asia/Kolkata"), LEVELS),
    "clock levels": ([dt.time(1, 2), dt.time(1, 2, 3, 400)], None, LEVELS),
    "duration levels": ([dt.timedelta(0), dt.timedelta(seconds=90)], pa.duration("s"), LEVELS),
    "bytes": ([b"Rye", "Évry".encode()], None, {}),
    "uuids": ([uuid.UUID(int=n).bytes for n in (5, 2**127)], pa.uuid(), {}),
    "padded words": ([" New\u00a0York\t", "7.0"], None, {}),
    "words for truth": (["TRUE", "Trues"], None, {}),
    "loose accents": (["Zu\u0308rich", "\u212bre"], None, {}),
    "a heart": (["\u2764\ufe0f", "\u0130yi"], None, {}),
    "a heap of marks": (["a" + "\u0301\u0316" * 200, "a"], None, {}),
    "a word that means missing": (["unknown ", "known"], None, {"missing": "unknown"}),
    "a code that means missing": ([-999, 5], None, LEVELS | {"missing": "-999.0"}),
    "decimals": ([Decimal("0.10"), Decimal("1.50")], pa.decimal128(5, 2), {}),
    "booleans": ([False, True], None, {}),
    "durations": ([dt.timedelta(0), dt.timedelta(days=2, seconds=90)], None, {}),
    "clocks": ([dt.time(0), dt.time(23, 59, 59, 999)], None, {}),
    "nanoseconds": ([NOON, LATER], pa.timestamp("ns"), {}),
    "times with a zone": ([NOON, LATER], pa.timestamp("ms", "America/Lima"), {}),
    "dates as text": (["2024-01-31", "2024-02-01T10:00:00+01:00"], None, {}),
    "a date that means missing": ([DAY, dt.date(1900, 1, 1)], None, {"missing": "1900-01-01"}),
    "a number that means missing": ([1.5, -999.0], None, {"missing": -999}),
    "vectors": ([[1.0, None], [2.5, 1.0]], None, {}),
    "tags": ([["red", "none "], ["big", "big"]], None, {"missing": "none"}),
    "maps": ([[(1, 2.0)], [(2, -1.0)]], pa.map_(pa.int32(), pa.float64()), {}),
}
TARGETS = np.resize([0.0, 100.0], 60)


def trained(case):
    values, type, options = AWKWARD[case]
    table = pa.table({"c": pa.array(values * 30, type), "y": TARGETS})
    return streamgd.train(table, "y", l2=0, **options), table


@pytest.mark.parametrize("case", AWKWARD)
def test_a_value_is_the_same_in_tables_files_and_events(case, tmp_path):
    model, table = trained(case)
    pq.write_table(table, tmp_path / "rows.parquet")
    model, objects = pickle.loads(pickle.dumps(model)), table["c"].to_pylist()
    rows = streamgd.read_rows(tmp_path / "rows.parquet", "y", **AWKWARD[case][2])
    for found in (
        model.predict(table),
        model.predict(tmp_path / "rows.parquet"),
        model.predict({"c": objects}),
        model.predict(table.to_pandas()),
        [model.predict_one({"c": value}) for value in objects],
        [model.predict_one(x) for x, _ in rows],
    ):
        np.testing.assert_allclose(found, TARGETS, atol=1e-6)


INEXACT_IN_SQL = {
    "small float levels",
    "tiny and huge float levels",
    "levels in milliseconds",
    "levels with a zone",
    "clock levels",
    "duration levels",
    "bytes",
    "decimal zeros",
    "single float levels",
    "dates as text",
    "a heap of marks",
}


@pytest.mark.parametrize("case", AWKWARD)
def test_a_value_is_the_same_in_sql_or_stops_the_query(case, dialect):
    model, table = trained(case)
    rows = pa.table({"c": [*map(str, table["c"].to_pylist())]}) if case == "uuids" else table
    try:
        found = ENGINES[dialect](model.to_sql(TABLE, dialect), rows)["prediction"]
    except (streamgd.UsageError, *FAILURES):
        assert case in INEXACT_IN_SQL or (case, dialect) == ("loose accents", "sqlite")
    else:
        np.testing.assert_allclose(found, TARGETS, atol=1e-6)


def test_a_level_is_the_same_in_another_zone_or_style():
    model, table = trained("levels with a zone")
    assert model.predict_one({"c": table["c"][1].as_py().astimezone(dt.UTC)}) == pytest.approx(100)
    model, _ = trained("a heart")
    assert [model.predict_one({"c": word}) for word in ("\u2764", "iyi")] == pytest.approx([0, 100], abs=1e-6)


@pytest.mark.parametrize(("learned", "met"), [("iyi", "\u0130yi"), ("k\u0131sa", "KISA"), ("\u2764\ufe0f", "\u2764")])
def test_a_word_is_the_same_in_another_style(learned, met):
    model = streamgd.train({"t": [f"bu {learned} film", "bu fena film"] * 30, "y": TARGETS}, "y", text="t")
    expected = model.predict_one({"t": f"o {learned}"})
    assert [model.predict_one({"t": f"o {met}"}), *model.predict({"t": [f"o {met}"]})] == pytest.approx([expected] * 2)
    assert expected < model.predict_one({"t": "o"})


def written(path, header, rows):
    path.write_text("".join(f"{line}\n" for line in (header, *rows)), "utf-8")
    return path


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_stated_decimal_mark_is_remembered(delimiter, tmp_path):
    rows = [f"{n}.{n:03}{delimiter}{1001 * n}" for n in range(1, 30)]
    path = written(tmp_path / "a.csv", f"x{delimiter}y", rows)
    streamgd.train(path, "y", decimal=",", model=tmp_path / "m")
    later = written(tmp_path / "b.csv", f"x{delimiter}y", [f"5.000{delimiter}5000"])
    for model in (streamgd.load(tmp_path / "m"), streamgd.train(later, "y", warm_start=tmp_path / "m")):
        assert [model.predict(path)[0], model.predict_one({"x": "2.000"})] == pytest.approx([1001, 2000])
        assert model.predict(written(tmp_path / "c.csv", "x,z", ["1.5,0", "1.250,0"])) == pytest.approx([1.5, 1.25])


def test_a_decimal_mark_that_was_found_counts_for_files_with_the_same_delimiter(tmp_path):
    model = streamgd.train(written(tmp_path / "a.tsv", "x\ty", [f"{n},5\t{n},5" for n in range(30)]), "y")
    assert model.predict(written(tmp_path / "b.tsv", "x\tz", ["1.250\t0"])) == pytest.approx([1250])
    assert model.predict(written(tmp_path / "b.csv", "x,z", ["1.250,0"])) == pytest.approx([1.25])
    assert model.predict({"x": ["1.250"]})[0] == pytest.approx(model.predict_one({"x": "1.250"})) == 1250
    with pytest.raises(streamgd.DataError, match="decimal"):
        model.predict(written(tmp_path / "c.csv", "x;z", ["1.250;0"]))


@pytest.mark.parametrize(
    ("spelling", "options"),
    [("%d/%m/%Y", {}), ("%m/%d/%Y", {"date_format": "%m/%d/%Y"}), ("%Y%d%m", {"date_format": "%Y%d%m"})],
)
def test_the_notation_of_dates_is_remembered(spelling, options, tmp_path):
    days = [dt.date(2024, 2, n) for n in range(1, 29)]
    model = streamgd.train(
        written(tmp_path / "a.csv", "day,y", [f"{d:{spelling}},{d.day}" for d in days]), "y", **options
    )
    third = f"{days[2]:{spelling}}"
    for word in (third, "2024-02-03", "1706918400"):
        scored = model.predict(written(tmp_path / "b.csv", "day", [word]))
        assert [*scored, *model.predict({"day": [word]}), model.predict_one({"day": word})] == pytest.approx([3] * 3)
    for other in ("%d/%m/%Y", "%m/%d/%Y"):
        path = written(tmp_path / "c.csv", "day", [f"{day:{other}}" for day in days])
        assert model.predict(path) == pytest.approx(range(1, 29))


@pytest.mark.parametrize("plain_rows", [0, 3000])
def test_amounts_in_two_currencies_are_refused_however_far_apart(plain_rows, tmp_path, small_blocks):
    rows = [*["1,1"] * plain_rows, *["$5,5"] * 600, *["2,2"] * 900, *["¥5,5"] * 3]
    with pytest.raises(streamgd.DataError, match="¥5"):
        streamgd.train(written(tmp_path / "a.csv", "x,y", rows), "y")
    with pytest.raises(streamgd.DataError, match=r"in \$ and ¥"):
        streamgd.train({"x": [1, 2], "y": [1, 2]}, "y").predict(tmp_path / "a.csv")
    model = streamgd.train(written(tmp_path / "b.csv", "x,y", ["$5,5", "$7,7", "6,6"]), "y")
    assert model.predict_one({"x": "$9"}) == pytest.approx(9)
    with pytest.raises(streamgd.DataError, match=r"a number in \$"):
        model.predict_one({"x": "¥9"})


def test_a_nested_line_is_an_event_of_the_model_that_learned_it(tmp_path):
    rows = [{"user": {"os": ["ios", "web"][n % 2], "home": {"rooms": n % 7}}, "y": n % 2 + n % 7} for n in range(60)]
    rows += [{"user": None, "y": 9}] * 3
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    model = streamgd.train(tmp_path / "a.jsonl", "y")
    for row in rows:
        assert model.predict_one(row) == pytest.approx(row["y"], abs=1e-6)
        model.learn_one(row, row["y"])
    assert not model.summary().get("ignored_keys")
    with pytest.raises(streamgd.DataError, match=r"'user\.os' twice"):
        model.predict_one(rows[0] | {"user.os": "web"})


def test_rows_of_strings_give_a_new_model_its_numbers_and_leave_ids_levels(tmp_path):
    lines = [f"{'NA' if n == 0 else n + 0.5},{100 + n % 3},{2 * n + [5, 1, 4][n % 3]}" for n in range(60)]
    with written(tmp_path / "a.csv", "x,user,y", lines).open() as file:
        rows = list(csv.DictReader(file))
    targets, one, many = [float(row.pop("y")) for row in rows], streamgd.Model(), streamgd.Model()
    for row, y in zip(rows, targets, strict=True):
        one.learn_one(row, y)
    many.learn_many(rows, targets)
    for model in (one, many):
        assert model.predict_one({"x": "300.5", "user": "101"}) == pytest.approx(601)


@pytest.mark.parametrize(
    "codes", [("3.10", "3.1", "3.9"), ("250.01", "V45.81", "E880"), ("NA", "EU", "AS"), ("2024-01-31", "2024-02-01")]
)
def test_what_the_readers_give_as_levels_is_learned_as_levels(codes, tmp_path):
    path = written(tmp_path / "a.csv", "c,y", [f"{code},{n * n}" for n, code in enumerate(codes)] * 5)
    one, many = streamgd.Model(), streamgd.Model()
    for x, y in streamgd.read_rows(path, "y", categorical="c"):
        one.learn_one(pickle.loads(pickle.dumps(x)), y)
    for X, y in streamgd.read_batches(path, "y", categorical="c"):
        many.learn_many(X, y)
    assert one.coefficients == many.coefficients
    assert one.coefficients.keys() == {f"c={code}" for code in codes}


@pytest.mark.parametrize("first", ["+4412345", "$10", "(1)", "-1", "004.2", "1e5", "2.5"])
def test_only_a_plain_decimal_in_an_event_begins_a_number(first):
    one, many = streamgd.Model(), streamgd.Model()
    one.learn_one({"c": first}, 1)
    many.learn_many({"c": [first]}, [1])
    assert [*one.coefficients, *many.coefficients] == ["c" if first == "2.5" else f"c={first}", f"c={first}"]


@pytest.mark.parametrize(
    "values",
    [
        [Decimal("1.50"), 1e-5, "a"],
        list(pd.period_range("2024-01", periods=3, freq="M")),
        [np.int32(7), np.uint8(8), np.str_(" M\u00fcnchen")],
        [-0.0, 1e18, uuid.UUID(int=5)],
    ],
    ids=range(4),
)
def test_objects_are_the_same_levels_in_a_frame_and_in_rows(values):
    model = streamgd.train(pd.DataFrame({"c": values * 20, "y": [1, 5, 9] * 20}), "y", l2=0, **LEVELS)
    rows = [{"c": value} for value in values]
    for found in model.predict(rows), model.predict({"c": values}), [*map(model.predict_one, rows)]:
        assert found == pytest.approx([1, 5, 9])
    with pytest.raises(streamgd.DataError, match="single value"):
        model.predict_one({"c": ("a", "b")})


@pytest.mark.parametrize(
    "values",
    [
        [f"2024-01-31T10:00:0{n}.{123456789 * n:09}+01:00" for n in range(8)],
        np.datetime64("2024-01-31", "ms") + 1234567 * np.arange(8),
        1234567 * np.arange(8).astype("m8[ms]"),
        np.linspace(0, 1, 16, dtype="f4").reshape(8, 2) ** 2,
    ],
    ids=range(4),
)
def test_fine_times_and_numpy_values_are_read_alike_in_events(values):
    model = streamgd.train({"c": values, "y": np.arange(8.0)}, "y", l2=0)
    assert [model.predict_one({"c": value}) for value in values] == pytest.approx(
        model.predict({"c": values}), abs=1e-6
    )


@pytest.mark.parametrize("options", [{}, LEVELS])
@pytest.mark.parametrize("mark", ["0", "false"])
def test_a_boolean_is_no_mark_of_a_missing_value(mark, options):
    values = [True, False, None]
    model = streamgd.train({"c": values * 20, "y": [1, 5, 9] * 20}, "y", l2=0, missing=mark, **options)
    rows = [{"c": value} for value in values * 3]
    for found in model.predict(rows), [*map(model.predict_one, rows)]:
        assert found == pytest.approx([1, 5, 9] * 3)


def test_rows_have_the_labels_that_training_has(tmp_path):
    path = written(tmp_path / "a.csv", "x,y", [f"{n},{y}" for n, y in enumerate(["yes", "NA", "no", "YES", "yes"])])
    assert [y for _, y in streamgd.read_rows(path, "y")] == ["yes", "no", "yes", "yes"]
    assert streamgd.train(path, "y").labels == ["no", "yes"]


def test_a_known_level_is_no_row_of_totals(tmp_path):
    path = written(tmp_path / "a.csv", "brand,y", ["Shell,0", "TOTAL,100"])
    assert streamgd.train({"brand": ["Shell", "Total"] * 30, "y": TARGETS}, "y").evaluate(path)["rmse"] < 1e-6
    with pytest.raises(streamgd.DataError, match="row of totals"):
        streamgd.train({"brand": ["Shell", "BP"] * 30, "y": TARGETS}, "y").predict(path)


@pytest.mark.parametrize(
    ("case", "value"),
    [
        ("booleans", 5),
        ("booleans", 0.5),
        ("bytes", "a" + "\u0301\u0316" * 100_000),
        ("booleans", "5"),
        ("decimals", 10**5000),
        ("dates as text", 10**5000),
        ("maps", {1: 10**5000}),
    ],
    ids=range(7),
)
def test_what_a_table_refuses_an_event_refuses(case, value):
    model, table = trained(case)
    for _ in range(3):
        model.predict_one({"c": table["c"][0].as_py()})
    for call in (lambda: model.predict({"c": [value]}), lambda: model.predict_one({"c": value})):
        with pytest.raises(streamgd.DataError, match="'c'"):
            call()


@pytest.mark.parametrize("case", ["decimals", "decimal levels", "booleans", "nanoseconds", "vectors", "tags"])
@pytest.mark.parametrize("value", [Decimal("sNaN"), Decimal("NaN"), np.datetime64("NaT"), np.float32("nan")], ids=str)
def test_every_nan_is_missing(case, value):
    model, _ = trained(case)
    assert [model.predict_one({"c": value}), *model.predict({"c": [value]})] == pytest.approx(
        [model.predict_one({})] * 2
    )


def test_an_event_may_change_while_it_is_read():
    program = """
import streamgd
model = streamgd.train({"town": ["York", "york", "Bath"] * 10, "y": [1, 1, 2] * 10}, "y")
class Fickle:
    def __str__(self):
        row.clear()
        return "York"
for _ in range(300):
    assert round(model.predict_one(row := {"town": Fickle()}), 6) == 1
"""
    subprocess.run([sys.executable, "-X", "dev", "-c", program], check=True)
