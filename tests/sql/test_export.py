"""A real engine runs the query, and gives what `predict` writes."""

import datetime as dt
import os
import re
import sqlite3
import unicodedata
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from databases import ENGINES, FAILURES, TABLE, in_sqlite
from samples import FEATURES, houses, streamgd_command

import streamgd
from streamgd.cli import run
from streamgd.features.vocabulary import vocabulary


@pytest.fixture
def agrees(dialect, tmp_path):
    def check(model, data, keep=(), types=None):
        table = data if isinstance(data, pa.Table) else pa.Table.from_pandas(data, preserve_index=False)
        paths = [str(tmp_path / name) for name in ("model.sgd", "rows.parquet", "out.parquet")]
        model.save(paths[0])
        pq.write_table(table, paths[1])
        assert run(["predict", *paths[:2], "--output", paths[2], *(f"--keep={name}" for name in keep)]) == 0
        expected, query = pd.read_parquet(paths[2]), model.to_sql(TABLE, dialect, keep)
        assert not re.search("[\0-\t\v-\x1f\x7f-\x9f\u202e]", query)
        found = ENGINES[dialect](query, table, types)
        found = found.sort_values(list(keep), ignore_index=True)
        assert list(found) == list(expected)
        for name, values in expected.items():
            if values.dtype == float:
                np.testing.assert_allclose(found[name].astype(float), values, rtol=1e-10, atol=1e-10)
            else:
                assert list(found[name]) == list(values)

    return check


@pytest.fixture
def fails(dialect):
    def check(model, data, message, types=None):
        with pytest.raises(FAILURES, match=message):
            ENGINES[dialect](model.to_sql(TABLE, dialect), pa.table(data), types)

    return check


def learned(values, **options):
    """Return a model of the column c, in which each of the values has a target of its own, and their table."""
    table = pa.table({"c": values, "y": np.arange(len(values)) ** 2 + 0.5})
    return streamgd.train(pa.concat_tables([table] * 4), "y", l2=0.01, **options), table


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


def test_an_exposure_multiplies_the_prediction_and_may_be_zero(agrees, dialect):
    frame = houses(100).assign(years=np.linspace(0.5, 2, 100))
    model = streamgd.train(frame, "visits", features=["size"], exposure="years")
    agrees(model, frame.assign(years=np.linspace(0, 2, 100)))
    with pytest.raises(FAILURES, match="exposure of 0 or more"):
        ENGINES[dialect](model.to_sql(TABLE, dialect), pa.table({"size": [1.0], "years": [-1.0]}))


def test_names_levels_and_labels_stay_text(agrees):
    odd = [
        "it's",
        'a "b"',
        "back\\slash\\",
        "'); DROP TABLE x; --",
        "line\r\nbreak",
        "\x1b[31m",
        "%s ? $1 :a",
        "\u202e",
    ]
    frame = houses(300).assign(town=np.resize(odd, 300), style=lambda f: f["style"] + "'\"\\/*", id=range(300))
    names = {"size": 'odd "size"; --', "town": "select", "age": "c0", "id": "m0"}
    frame = frame.rename(columns=names)
    agrees(streamgd.train(frame, "style", features=[*names.values()][:3], l2=0.01), frame, keep=["m0"])


def test_levels_are_respelt_as_the_readers_do(agrees, dialect):
    rng = np.random.default_rng(0)
    towns = ["New York", "Zürich", "Москва", "İzmir", "7", "-7", "true", "7.5", "1-7"]
    frame = pd.DataFrame({"town": rng.choice(towns, 400), "genes": rng.choice(["AA", "Aa", "aa"], 400)})
    frame = frame.assign(code=rng.choice([1.0, 2.5, np.nan], 400), flag=rng.choice(["true", "false"], 400))
    options = {"categorical": ["code"], "interact": ["town:genes", "town:flag"], "l2": 0.01}
    model = streamgd.train(frame.assign(y=rng.normal(size=400)), "y", **options)
    others = [
        " new\u00a0york\t",
        "ZÜRICH",
        unicodedata.normalize("NFC" if dialect == "sqlite" else "NFD", "ZÜrich"),
        "Москва\u3000".upper(),
        "izmir",
        "7.0",
    ]
    others += ["-7.0", "TRUE", "7.5.0", "1-7.0", "7.00", "-.0", "York\ufe0f", "izmir\ufe0f", "", None]
    later = pa.Table.from_pandas(frame.assign(town=np.resize(np.array(others + towns, object), 400)))
    agrees(model, later.set_column(2, "code", pa.array(frame["code"].to_numpy())))


def test_levels_that_are_floats_keep_all_their_digits(agrees, fails, dialect):
    rng = np.random.default_rng(0)
    ages = [0.3, 0.1 + 0.2, 1 / 3, 21, *np.float32([19.67, 20.33, 19.16]).tolist(), *rng.uniform(1, 100, 40)]
    model, table = learned(ages, categorical="c")
    if dialect == "sqlite":
        fails(model, table, r"has 0\.3(0+4)?, which is not a level that SQL can match")  # as its version prints it
    else:
        agrees(model, table)


DAYS = [dt.datetime(2024, 1, 1), dt.datetime(1900, 1, 1), dt.datetime(2024, 2, 1, 10, 0, 30), None]
LEVELS = {
    "booleans": pa.array([True, False, None]),
    "whole numbers": pa.array([-999, 0, 10, 2**63 - 1, None]),
    "doubles": pa.array([2.5, -0.0, 100, -999, 0.0001, 999_999.5, 2.0**60, np.nan, None]),
    "floats": pa.array([2.5, 0.125, -999, 2**24, None], pa.float32()),
    "decimals": pa.array([*map(Decimal, ["1.50", "100", "0", "-0.05", "-999"]), None], pa.decimal128(9, 2)),
    "dates": pa.array(DAYS).cast(pa.date32()),
    "timestamps": pa.array(DAYS, pa.timestamp("ns")),
    "times of day": pa.array([dt.time(0), dt.time(9, 30), None]),
    "categories": pa.array(["a", "b", "-999", "-999.00"]).dictionary_encode(),
    "scripts": pa.array(["हिन्दी", "கொ", "ெ", "ผู้", "한글", "Việt", "ΟΔΟΣ", "東京", "مُحَمَّد"]),
}


@pytest.mark.parametrize("missing", [[], ["-999.00", "1900-01-01T00:00:00", "true"]])
@pytest.mark.parametrize("kind", LEVELS)
def test_levels_of_other_types(agrees, kind, missing):
    agrees(*learned(LEVELS[kind], categorical="c", missing=missing))


def test_floats_are_levels_in_the_precision_that_was_learned(agrees, fails, dialect):
    singles = pa.array([0.1, 2.5, 7], pa.float32())
    model, _ = learned(singles, categorical="c")
    agrees(model, pa.table({"c": [0.1, 2.5, 7]}))
    if dialect == "sqlite":
        fails(model, {"c": singles}, "not a level that SQL can match")
    else:
        agrees(model, pa.table({"c": singles}))
        agrees(model, pa.table({"c": singles.cast(pa.float64())}))
        agrees(learned(singles.cast(pa.float64()), categorical="c")[0], pa.table({"c": singles}))


@pytest.mark.parametrize(
    "values",
    [[0.5, 1e-5], [0.5, 1e21], [0.5, np.inf], [b"a", b"b"], [DAYS[0], dt.datetime(2024, 1, 1, 0, 0, 0, 500_000)]],
    ids=str,
)
def test_levels_that_engines_spell_in_their_own_way_stop_the_query(fails, values):
    fails(*learned(values, categorical="c"), 'column "c" has .*, which is not a level that SQL can match')


@pytest.mark.parametrize(
    "text", ["Zu\u0308rich", "ZU\u0308RICH", "Vi\u00ea\u0323t", "\u0b95\u0bc6\u0bbe", "\u212b", "a\0"]
)
def test_sqlite_stops_at_text_that_it_would_have_to_compose(text):
    model, _ = learned(["Zürich", "Việt", "\u0b95\u0bca", "\u0b95\u0bc6", "\u0b95\u0bbe", "Å"], categorical="c")
    with pytest.raises(sqlite3.OperationalError, match='column "c" has'):
        in_sqlite(model.to_sql(TABLE, "sqlite"), pa.table({"c": [text]}))


@pytest.mark.parametrize("levels", [3, 100])
def test_a_collation_changes_nothing(agrees, dialect, levels):
    collated = {
        "duckdb": ["TEXT COLLATE NOCASE.NOACCENT"],
        "sqlite": ["TEXT COLLATE NOCASE", "TEXT COLLATE RTRIM"],
        "postgresql": ["text COLLATE caseless", "citext", "char(9)"],
    }
    genes = ["AA", "Aa", "aa", "áa", *(f"g{n}" for n in range(levels))]
    table = pa.table(
        {"c": genes * 9, "d": ["x", "X", "y"] * 3 * len(genes), "y": np.tile(np.arange(len(genes)) * 1.5, 9)}
    )
    model = streamgd.train(table, "y", categorical=["c", "d"], interact="c:d", missing="none", l2=0.01)
    for kind in collated[dialect]:
        agrees(model, pa.table({"c": [*genes, "NONE", "none", "ÁA"], "d": ["X"] * (levels + 7)}), types={"c": kind})


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_times_in_any_unit_where_duckdb_reads_parquet_in_place(tmp_path, unit):
    rng, path = np.random.default_rng(0), tmp_path / "rows.parquet"
    ticks = rng.integers(10**7, size=300)
    times = pa.array(np.datetime64("2024-01-01", unit) + ticks)
    pq.write_table(pa.table({"c": times, "y": rng.poisson(np.exp(ticks / 1e7))}), path)
    model = streamgd.train(path, "y", loss="poisson")
    with duckdb.connect() as database:
        database.read_parquet(str(path)).create_view("rows")
        found = database.execute(model.to_sql("rows")).fetchnumpy()["prediction"]
    np.testing.assert_allclose(found, model.predict(path), rtol=1e-9)


def test_durations_are_seconds(agrees, fails, dialect):
    spans = [dt.timedelta(0), dt.timedelta(seconds=90.5), dt.timedelta(days=-40), None]
    model, table = learned(spans)
    agrees(model, table)
    if dialect != "sqlite":
        agrees(learned([dt.time(1), dt.time(2), dt.time(5)])[0], table)
        fails(model, {"c": ["1 month"]}, "not a fixed number of seconds", {"c": "INTERVAL"})


def test_values_that_predict_refuses_stop_the_query(agrees, fails, dialect, tmp_path):
    model, _ = learned([True, False])
    agrees(model, pa.table({"c": [0.0, 1.0, None]}))
    agrees(model, pa.table({"c": [" TRUE", "0", "NA"]}))
    fails(model, {"c": [1, 5]}, 'column "c" has 5, which is not true or false')
    fails(model, {"c": ["yes"]}, 'column "c" has yes, which is not true or false')
    for number in (np.inf, -1e200):
        fails(learned([1.5, 2.5])[0], {"c": [1.0, number]}, 'column "c" has .*, which is not within')
    (tmp_path / "german.csv").write_text("c;y\n1,5;1\n2,25;2,5\n3;4\n")
    fails(
        streamgd.train(tmp_path / "german.csv", "y"), {"c": ["1.000"]}, 'column "c" has 1.000, which is not stored as'
    )
    never = "2024-02-31" if dialect == "sqlite" else "infinity"
    fails(learned(DAYS)[0], {"c": [never]}, 'column "c" has', {"c": "TIMESTAMP"})


def test_a_vector_has_its_length(agrees, fails, dialect):
    model, table = learned([[1.0, 2.0], [3.0, -9.0], [0.0, None], None], missing="-9")
    if dialect != "sqlite":  # JSON has no NaN
        agrees(model, pa.table({"c": [[np.nan, 1.0]]}))
    agrees(model, table)
    agrees(model, pa.table({"c": pa.array([[1.0, 2.0]], pa.list_(pa.float32(), 2))}))
    for vector in ([1.0], [1.0, 2.0, 3.0], [], [1.0, 1e200]):
        fails(model, {"c": [[1.0, 2.0], vector]}, 'column "c" has .*, which is not a list of 2 finite numbers')
    if dialect == "postgresql":
        found = ENGINES[dialect](model.to_sql(TABLE, dialect), pa.table({"c": ["[0:1]={1,2}"]}), {"c": "float8[]"})
        assert found["prediction"][0] == pytest.approx(model.predict(table)[0])


def test_json_kept_as_text_is_read(fails, dialect):
    carts = pa.array([[("tea", 2.0)], [("tea", 1.0), ("jam", 3.0)], [], None], pa.map_(pa.string(), pa.float64()))
    model, table = learned(carts)
    texts = pa.table({"c": ['{"tea": 2}', '{"tea": 1, "jam": 3.0}', "{}", None]})
    np.testing.assert_allclose(
        ENGINES[dialect](model.to_sql(TABLE, dialect), texts)["prediction"], model.predict(table)
    )
    fails(model, {"c": ['"tea"']}, "which is not a map or a list of tags")
    fails(model, {"c": ["[1, 2]"]}, "which is not a tag")
    fails(model, {"c": ['{"tea": 1e200}']}, "which is not within")


def test_a_boolean_key_that_joined_late(agrees):
    model = streamgd.Model()
    events = [{"x": n % 3 + 0.5} | ({f"k{n % 90}": n % 4 > 0} if n > 5 else {}) for n in range(400)]
    for n, event in enumerate(events):
        model.learn_one(event, n % 5)
    agrees(model, pa.Table.from_struct_array(pa.array(events[:30] + events[300:])))


def test_postgresql_reads_enums_domains_constants_and_names_with_control_characters(postgresql):
    table = pa.table({"a\\\n\x1b": ["x", "y", "y"], "b": [1.5, 2.5, 2.5], "c": ["u", "u", "v"], "y": [1.0, 2.0, 4.0]})
    model = streamgd.train(table, "y", categorical="b", l2=0.01)
    query = model.to_sql("rows", "postgresql")
    assert "\x1b" not in query
    with psycopg.connect(**postgresql) as database:
        database.execute("CREATE TYPE pg_temp.letter AS ENUM ('y'); CREATE DOMAIN pg_temp.size AS float8")
        columns = "'y'::pg_temp.letter AS \"a\\\n\x1b\", 2.5::pg_temp.size AS b, 'v' AS c"
        database.execute(f"CREATE TEMPORARY VIEW rows AS SELECT {columns}")
        assert database.execute(query).fetchone()[0] == pytest.approx(model.predict(table)[2])


def test_words_for_missing_values(agrees, dialect):
    frame = houses(200)
    frame.loc[::5, "size"], frame.loc[::7, "town"], frame.loc[::9, "age"] = -999, " unknown", -0.1
    frame = frame if dialect == "sqlite" else frame.astype({"age": "float32"})  # which SQLite lacks
    model = streamgd.train(frame, "price", features=FEATURES, missing=["-999", "unknown", "-0.1"])
    agrees(model, frame)
    agrees(model, frame.assign(size=frame["size"].astype(str).where(frame.index % 3 > 0, "unknown")))


def test_a_missing_number_that_was_rounded_to_32_bits_stops_the_query(fails):
    fails(learned([1.5, 2.5, -999.9], missing="-999.9")[0], {"c": [float(np.float32(-999.9))]}, "rounded to 32 bits")


def test_duckdb_stops_at_a_float_that_it_spells_with_a_digit_too_many():
    model, table = learned(pa.array([0.5, 154438.125], pa.float32()), categorical="c")
    with pytest.raises(duckdb.Error, match="not a level that SQL can match"):
        ENGINES["duckdb"](model.to_sql(TABLE), table)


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


@pytest.mark.slow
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
    with pytest.raises(sqlite3.OperationalError, match='column "size" has 1,5, which is not a number'):
        in_sqlite(query, pa.table({"size": ["1,5"]}))
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        in_sqlite(query, pa.table({"area": [1.0]}))


def test_what_cannot_be_exact_is_refused(frame, limits):
    with pytest.raises(streamgd.UsageError, match="takes it for the column 'Size'"):
        streamgd.train(frame, "price", features=["size"]).to_sql("t", keep="Size")
    reviews = frame.assign(review=frame["town"] + " is a fine town")
    with pytest.raises(streamgd.UsageError, match=r"'review' cannot be written exactly.*free text"):
        streamgd.train(reviews, "price", features=["review"], text=["review"]).to_sql("t")
    limits(vocabulary=vocabulary.Budget(names=2, always_named=1, buckets=64))
    with pytest.raises(streamgd.UsageError, match=r"'town' cannot be written exactly.*hash"):
        streamgd.train(frame, "price", features=["town"]).to_sql("t")


def test_names_and_levels_that_an_engine_cannot_take_are_refused():
    long = "é" * 32
    with pytest.raises(streamgd.UsageError, match="cuts a name after 63 bytes"):
        streamgd.train({"x": [1, 2, 3] * 4, "y": [long + k for k in "abc"] * 4}, "y").to_sql("t", "postgresql")
    with pytest.raises(streamgd.UsageError, match="takes it for the column"):
        streamgd.train({long + "a": [1, 2, 4], "y": [1, 2, 3.5]}, "y").to_sql("t", "postgresql", keep=long + "b")
    with pytest.raises(streamgd.UsageError, match="NUL"):
        streamgd.train({"x": [1, 2] * 4, "y": ["a\0b", "c"] * 4}, "y").to_sql("t", "postgresql")
    for table, keep in (("t\x1b", ()), ("t", "a\nb")):
        with pytest.raises(streamgd.UsageError, match="no safe way to write the name"):
            learned([1.5, 2.5])[0].to_sql(table, keep=keep)
    for values in (pa.array(DAYS, pa.timestamp("us", "UTC")), [dt.timedelta(1), dt.timedelta(2)]):
        with pytest.raises(streamgd.UsageError, match="each engine spells in its own way"):
            learned(values, categorical="c")[0].to_sql("t")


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
