"""A real engine runs the query, and gives what `predict` writes."""

import os
import sqlite3
import unicodedata

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from databases import ENGINES, TABLE, in_sqlite
from samples import FEATURES, houses, streamgd_command

import streamgd
from streamgd.cli import run
from streamgd.features import vocabulary


@pytest.fixture
def agrees(dialect, tmp_path):
    def check(model, data, keep=()):
        table = data if isinstance(data, pa.Table) else pa.Table.from_pandas(data, preserve_index=False)
        paths = [str(tmp_path / name) for name in ("model.sgd", "rows.parquet", "out.parquet")]
        model.save(paths[0])
        pq.write_table(table, paths[1])
        assert run(["predict", *paths[:2], "--output", paths[2], *(f"--keep={name}" for name in keep)]) == 0
        expected, found = pd.read_parquet(paths[2]), ENGINES[dialect](model.to_sql(TABLE, dialect, keep), table)
        found = found.sort_values(list(keep), ignore_index=True)
        assert list(found) == list(expected)
        for name, values in expected.items():
            if values.dtype == float:
                np.testing.assert_allclose(found[name].astype(float), values, rtol=1e-10, atol=1e-10)
            else:
                assert list(found[name]) == list(values)

    return check


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("price", {"interact": ["size:age", "town:age"]}),
        ("price", {"curves": "all", "interact": ["size:age", "town:age"]}),
        ("style", {"curves": "size"}),
        ("price", {"loss": "quantile", "epochs": 1}),
        ("price", {"intercept": False, "l1": 1.0}),
        ("sold", {"positive": 0}),
        ("sold", {"loss": "hinge", "epochs": 2}),
        ("sold", {"loss": "softmax"}),
        ("dear", {}),
        ("visits", {"loss": "poisson", "offset": "exposure"}),
        ("cost", {"power": 2}),
        ("style", {}),
    ],
)
def test_every_loss_with_missing_values_and_unseen_levels(agrees, target, options):
    train, later = (
        houses(300, seed).assign(exposure=np.linspace(-1, 1, 300)).eval("dear = price > 90") for seed in (0, 1)
    )
    model = streamgd.train(train, target, features=FEATURES, **options)
    later.loc[::7, "town"], later.loc[::11, "town"], later.loc[::13, "size"] = "Rye", None, np.nan
    later.loc[1:2, "size"] = 1e9, -1e9
    agrees(model, later)


def test_names_levels_and_labels_stay_text(agrees):
    odd = ["it's", 'a "b"', "back\\slash\\", "'); DROP TABLE x; --", "line\r\nbreak", "\x1b[31m", "%s ? $1 :a", "/* c"]
    frame = houses(300).assign(town=np.resize(odd, 300), style=lambda f: f["style"] + "'\"\\", id=range(300))
    names = {"size": 'odd "size"; --', "town": "select", "age": "c0", "id": "m0"}
    frame = frame.rename(columns=names)
    agrees(streamgd.train(frame, "style", features=[*names.values()][:3], l2=0.01), frame, keep=["m0"])


def test_levels_are_respelt_as_the_readers_do(agrees):
    rng = np.random.default_rng(0)
    towns = ["New York", "Zürich", "Москва", "İzmir", "7", "-7", "true", "7.5", "1-7"]
    frame = pd.DataFrame({"town": rng.choice(towns, 400), "genes": rng.choice(["AA", "Aa", "aa"], 400)})
    frame = frame.assign(code=rng.choice([1.0, 2.5, np.nan], 400), flag=rng.choice(["true", "false"], 400))
    options = {"categorical": ["code"], "interact": ["town:genes", "town:flag"], "l2": 0.01}
    model = streamgd.train(frame.assign(y=rng.normal(size=400)), "y", **options)
    others = [
        " new\u00a0york\t",
        "ZÜRICH",
        unicodedata.normalize("NFD", "ZÜrich"),
        "Москва\u3000".upper(),
        "izmir",
        "7.0",
    ]
    others += ["-7.0", "TRUE", "7.5.0", "1-7.0", "7.00", "", None]
    later = pa.Table.from_pandas(frame.assign(town=np.resize(np.array(others + towns, object), 400)))
    agrees(model, later.set_column(2, "code", pa.array(frame["code"].to_numpy())))


def test_levels_that_are_floats_keep_all_their_digits(agrees):
    rng = np.random.default_rng(0)
    ages = [0.3, 0.1 + 0.2, 1 / 3, 21, *np.float32([19.67, 20.33, 19.16]).tolist(), *rng.uniform(1, 100, 40)]
    frame = pd.DataFrame({"age": np.repeat(ages, 2), "y": rng.normal(size=2 * len(ages))})
    agrees(streamgd.train(frame, "y", categorical="age"), frame)


def test_words_for_missing_values(agrees, dialect):
    frame = houses(200)
    frame.loc[::5, "size"], frame.loc[::7, "town"], frame.loc[::9, "age"] = -999, " unknown", -0.1
    frame = frame if dialect == "sqlite" else frame.astype({"age": "float32"})  # which SQLite lacks
    model = streamgd.train(frame, "price", features=FEATURES, missing=["-999", "unknown", "-0.1"])
    agrees(model, frame)
    agrees(model, frame.assign(size=frame["size"].astype(str).where(frame.index % 3 > 0, "unknown")))


def test_booleans_times_lists_and_nan(agrees):
    rng, rows = np.random.default_rng(0), 120
    absent = rng.random((4, rows)) < 0.1
    moments = np.datetime64("2024-03-01", "us") + rng.integers(0, 10**11, rows)
    columns = {
        "flag": pa.array(rng.random(rows) < 0.5, mask=absent[0]),
        "moment": pa.array(moments, mask=absent[1]),
        "zoned": pa.array(rng.permutation(moments), pa.timestamp("us", "Asia/Kolkata")),
        "day": pa.array(np.datetime64("1960-01-01") + rng.integers(0, 9999, rows)),
        "clock": pa.array(rng.integers(0, 86_400 * 10**6, rows), pa.time64("us")),
        "list": pa.array(
            [
                None if gone else [rng.normal(), None if rng.random() < 0.1 else 1.5 * n]
                for n, gone in enumerate(absent[2])
            ]
        ),
        "nan": pa.array(np.where(absent[3], np.nan, rng.normal(size=rows))),
        "count": pa.array(rng.integers(0, 2**31, rows, np.int32)),
    }
    table = pa.table(columns | {"y": rng.normal(size=rows)})
    agrees(streamgd.train(table, "y", interact=["count:flag", "count:count"]), table)


def test_thousands_of_levels_keep_the_order_of_the_rows(agrees):
    frame = houses(5000).assign(user=[f"u{n * 7919 % 2500}" for n in range(5000)])
    model = streamgd.train(frame[:2400], "style", features=[*FEATURES, "user"], l2=0.01, epochs=3)
    agrees(model, frame)


def test_more_columns_than_engines_nest(agrees):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 1100)), dtype="float32").add_prefix("x")
    agrees(streamgd.train(frame, "x0", l2=1.0), frame)


def test_more_tables_of_levels_than_sqlite_joins():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"t{n}": rng.permutation(70) for n in range(66)})
    model = streamgd.train(frame.assign(y=rng.normal(size=70)), "y", l2=1.0, epochs=2, categorical=list(frame))
    found = in_sqlite(model.to_sql(TABLE, "sqlite"), pa.table(frame))
    np.testing.assert_allclose(found["prediction"], model.predict(frame), atol=1e-12)


def test_more_classes_than_a_function_takes_arguments(agrees):
    frame = houses(450).assign(label=np.arange(450) % 150)
    agrees(streamgd.train(frame, "label", features=["size"], loss="softmax", l2=0.1, epochs=3), frame[:50])


def test_columns_that_joined_later_and_keys_of_events(agrees, frame, tmp_path):
    streamgd.train(frame[["size", "price"]].assign(town=np.nan), "price", model=tmp_path / "first.sgd")
    agrees(streamgd.train(frame[[*FEATURES, "price"]], "price", warm_start=tmp_path / "first.sgd"), frame)
    online, events = streamgd.Model(), [{f"w{n % 90}": 1.0 + n % 3, f"t{n % 40}": "ab"[n % 7 % 2]} for n in range(400)]
    for n, event in enumerate(events):
        online.learn_one(event, n % 5)
    assert any(feature["kind"] == "sparse number" for feature in online.features())
    agrees(online, pd.DataFrame(events))


def test_maps_tags_and_their_crossings(agrees, frame):
    rng, rows = np.random.default_rng(0), len(frame)
    carts = [
        [("tea", rng.normal(9, 2)), (f"it's {n % 70}", 2.0), ("gone", -999.0), ("no", None)][: n % 5]
        for n in range(rows)
    ]
    columns = {
        "cart": pa.array([None, *carts[1:]], pa.map_(pa.string(), pa.float64())),
        "tags": pa.array([rng.choice(["red", "Big", "é", "none"], n % 4).tolist() for n in range(rows)]),
        "about": pa.array([[("colour", "ab"[n % 2])] for n in range(rows)], pa.map_(pa.string(), pa.string())),
    }
    table = pa.table(columns | {name: frame[name] for name in ("town", "age", "style")})
    options = {"interact": ["cart:town", "tags:tags", "cart:age"], "missing": ["-999", "none"], "l2": 0.1, "epochs": 3}
    agrees(streamgd.train(table[:300], "style", **options), table[:60])


def test_sqlite_stops_at_text_that_is_no_number_and_at_an_absent_column(frame):
    query = streamgd.train(frame, "price", features=["size"]).to_sql(TABLE, "sqlite")
    found = in_sqlite(query, pa.table({"size": ["12.5", "NA", "", None]}))["prediction"]
    assert found[0] != found[1] == found[2] == found[3]
    with pytest.raises(sqlite3.OperationalError, match="not a number: 1,5"):
        in_sqlite(query, pa.table({"size": ["1,5"]}))
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        in_sqlite(query, pa.table({"area": [1.0]}))


def test_what_cannot_be_exact_is_refused(frame, monkeypatch):
    with pytest.raises(streamgd.UsageError, match="takes it for the column 'Size'"):
        streamgd.train(frame, "price", features=["size"]).to_sql("t", keep="Size")
    reviews = frame.assign(review=frame["town"] + " is a fine town")
    with pytest.raises(streamgd.UsageError, match=r"'review' cannot be written exactly.*free text"):
        streamgd.train(reviews, "price", features=["review"], text=["review"]).to_sql("t")
    monkeypatch.setattr(vocabulary, "BUDGET", vocabulary.Budget(names=2, always_named=1, buckets=64))
    with pytest.raises(streamgd.UsageError, match=r"'town' cannot be written exactly.*hash"):
        streamgd.train(frame, "price", features=["town"]).to_sql("t")


def test_the_command_writes_utf8_whatever_the_locale(frame, tmp_path):
    model = streamgd.train(frame.assign(town=frame["town"] + "é"), "price", features=FEATURES, model=tmp_path / "m.sgd")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = streamgd_command("export", tmp_path / "m.sgd", "--format", "sql", "--table", "a.b", env=ascii_only)
    assert done.stdout == model.to_sql("a.b") + "\n"
    assert '"a"."b"' in done.stdout


def test_the_cycles_of_a_time(agrees):
    at = pd.Timestamp("1969-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(10**8, size=2000), "s")
    frame = pd.DataFrame({"at": at, "y": np.sin(at.hour) + at.day_of_week + np.cos(at.month)})
    later = frame[:100].assign(at=lambda rows: rows["at"].mask(rows.index % 9 == 0) + pd.Timedelta(days=500))
    agrees(streamgd.train(frame, "y", curves="all"), later)


def test_sqlite_searches_many_levels_and_does_not_scan_them():
    frame = houses(300).assign(user=[f"u{n % 150}" for n in range(300)])
    query = streamgd.train(frame, "price", features=["user"]).to_sql(TABLE, "sqlite")
    plan = in_sqlite(f"EXPLAIN QUERY PLAN {query}", pa.table(frame[["user"]]))["detail"]
    assert plan.str.match("SEARCH .*weights.* INDEX").any()


def test_nan_is_missing_where_duckdb_reads_parquet_in_place(tmp_path):
    path, x = tmp_path / "rows.parquet", np.array([1, 2, np.nan, 4, np.nan, 3, 5, 9])
    pq.write_table(pa.table({"x": x, "y": np.arange(8.0)}), path)
    model = streamgd.train(path, "y")
    with duckdb.connect() as database:
        database.read_parquet(str(path)).create_view("rows")
        found = database.execute(model.to_sql("rows")).fetchnumpy()["prediction"]
    np.testing.assert_allclose(found, model.predict(path))
