"""Learning from dicts and tables as they come."""

import datetime as dt
import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, assert_equal_to_rounding, houses

import streamgd


def rows_of(frame, target):
    return list(zip(frame[FEATURES].to_dict("records"), frame[target].tolist(), strict=True))


def learned(model, rows):
    for x, y in rows:
        model.learn_one(x, y)
    return model


@pytest.mark.parametrize("target", ["price", "style"])
@pytest.mark.parametrize("options", [{}, {"rule": "plain", "l2": 0.1}, {"batch_size": 9, "l1": 0.01}, {"memory": 50}])
@pytest.mark.parametrize("seed", range(2))
def test_learn_many_equals_learn_one_however_the_rows_are_cut(target, options, seed):
    frame = houses(300, seed)
    frame.loc[:4, "age"], frame.loc[:7, "town"] = np.nan, None
    many, cuts = streamgd.Model(**options), [0, *sorted(np.random.default_rng(seed).integers(300, size=6)), 300]
    for start, stop in itertools.pairwise(cuts):
        many.learn_many(frame[FEATURES][start:stop], frame[target][start:stop])
    one = learned(streamgd.Model(**options), rows_of(frame, target))
    if target == "price" and not options:  # least squares learns blocks
        assert_equal_to_rounding(many, one, frame)
    else:
        assert (many.coefficients, many.intercept, many.step) == (one.coefficients, one.intercept, one.step)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "bgd", "sgd"])
@pytest.mark.parametrize("target", ["price", "sold", "style"])
def test_a_model_from_a_file_predicts_alike_and_learns_on_without_a_jolt(solver, target):
    frame = houses(5000)
    model = streamgd.train(frame, target, features=FEATURES, solver=solver)
    odd = pd.DataFrame({"size": [np.nan, 900], "age": [0.01, np.nan], "town": ["Rye", None]})
    table, seen = pd.concat([frame[FEATURES][:20], odd]), model.summary()["rows_seen"]

    def margins():
        np.testing.assert_allclose([model.margin_one(x) for x in table.to_dict("records")], model.margins(table)[:, 0])
        return model.margins(table)

    before = margins()
    learned(model, rows_of(houses(20, seed=1), target))
    assert 0 < np.abs(margins() - before).max() < 0.03 * before.std()
    assert model.summary()["rows_seen"] == seen + 20


@pytest.mark.parametrize(
    "arguments",
    [
        ({"size": math.inf, "age": 0.1, "town": "Rye"}, 1.0),
        ({"size": "big", "age": 0.1, "town": "Rye", "new": 3}, 1.0),
        ({"size": 1.0, "age": 0.1, "town": "Rye", "new": object()}, 1.0),
        ({"size": 1.0, "age": 0.1, "town": "York"}, math.nan),
        ({"size": 1.0, "age": 0.1, "town": "York"}, None),
        ({"size": 1.0, "age": 0.1, "town": "York"}, "high"),
        ({"size": 1.0, "age": 0.1, "town": "York"}, 1.0, -1),
        ({"size": 10**400, "age": 0.1, "town": "York"}, 1.0),
    ],
)
def test_a_value_that_cannot_be_learned_leaves_the_model_as_it_was(frame, arguments):
    model = learned(streamgd.Model(), rows_of(frame[:50], "price"))
    before = pickle.dumps(model)
    with pytest.raises(streamgd.DataError):
        model.learn_one(*arguments)
    assert pickle.dumps(model) == before


def test_a_bad_row_in_a_table_leaves_the_model_as_it_was(frame):
    model = learned(streamgd.Model(), rows_of(frame[:50], "price"))
    before = pickle.dumps(model)
    frame.loc[70, "size"] = np.inf
    with pytest.raises(streamgd.DataError, match="Row 71: 'size'"):
        model.learn_many(frame[[*FEATURES, "cost"]], frame["price"])
    assert pickle.dumps(model) == before


def test_a_crossing_that_is_too_large_leaves_the_model_as_it_was(frame):
    model = streamgd.train(
        frame, "price", features=FEATURES, interact=["size:age", "size:town"], solver="sgd", grow=True
    )
    learned(model, rows := rows_of(frame, "price")[:50])
    twin = pickle.loads(pickle.dumps(model))
    with pytest.raises(streamgd.DataError, match="size:age"):
        model.learn_many(pd.DataFrame({"size": [1e60], "age": [1e60], "new": [1.0]}), [1.0])
    assert model.coefficients == twin.coefficients
    later = [(x | {"new": n % 3}, y + 50 * (n % 3)) for n, (x, y) in enumerate(rows)]
    assert learned(model, later).coefficients == learned(twin, later).coefficients
    assert model.coefficients["new"] > 0


def test_keys_that_come_late_are_scaled_and_learned(tmp_path):
    rng, model = np.random.default_rng(0), streamgd.Model()
    for n in range(4000):
        x = {"a": rng.normal(), "y": rng.normal()} | ({"late": rng.normal(5e6, 1e6)} if n > 500 else {})
        model.learn_one(x, x["a"] + 2 * x["y"] + x.get("late", 5e6) / 1e6)
    assert [model.coefficients[name] for name in ("a", "y", "late")] == pytest.approx([1, 2, 1e-6], rel=0.02)
    assert model.predict({"a": [1.0], "y": [0.0]})[0] == pytest.approx(model.predict_one({"a": 1.0, "y": 0.0}))


def test_sparse_dicts_cost_their_own_keys_and_score_from_tables_too():
    rng, model = np.random.default_rng(0), streamgd.Model()
    for _ in range(3000):
        words = rng.choice(60, 4, replace=False)
        model.learn_one({f"w{n}": 1.0 for n in words}, bool((words < 10).any()))
    assert model.summary()["columns"] == []
    good, bad = ({f"w{n}": 1.0 for n in range(first, first + 4)} for first in (4, 20))
    assert (model.predict_one(good), model.predict_one(bad)) == (True, False)
    assert model._margin_many(pd.DataFrame([good, bad]))[:, 0] == pytest.approx(
        [model.margin_one(x) for x in (good, bad)]
    )


def test_dates_mean_the_same_in_a_dict_and_in_a_file(tmp_path):
    (tmp_path / "a.csv").write_text("day,y\n2024-01-01,10\n2024-01-11,30\n2024-01-21,50\n")
    model = streamgd.train(tmp_path / "a.csv", "y")
    assert model.coefficients == pytest.approx({"day": 2})
    for day in (
        "2024-01-06",
        "6 Jan 2024",
        dt.date(2024, 1, 6),
        pd.Timestamp("2024-01-06"),
        np.datetime64("2024-01-06"),
    ):
        assert model.predict_one({"day": day}) == pytest.approx(20)
    assert next(streamgd.read_rows(tmp_path / "a.csv", "y")) == ({"day": dt.datetime(2024, 1, 1)}, 10)


def test_a_level_has_one_spelling_in_a_dict_and_in_a_file(tmp_path):
    spellings = ["São Paulo", "Sa\u0303o Paulo", "São\u00a0Paulo", " São Paulo "]
    (tmp_path / "a.csv").write_text("town,y\nRio,1\n" + "".join(f"{town},5\n" for town in spellings), "utf-8")
    model = streamgd.train(tmp_path / "a.csv", "y")
    assert model.coefficients.keys() == {"town=Rio", "town=São Paulo"}
    assert [model.predict_one({"town": town}) for town in spellings] == pytest.approx([5] * 4)
    assert model.predict({"town": spellings}) == pytest.approx([5] * 4)


def test_a_files_columns_are_found_in_any_letter_case(frame):
    model, x = streamgd.train(frame, "price", features=FEATURES), {"size": 900.0, "age": 0.01, "town": "Hull"}
    shouted = {name.upper(): value for name, value in x.items()}
    assert [model.predict_one(shouted) for _ in range(2)] == [model.predict_one(x)] * 2
    assert model._margin_many(pd.DataFrame([shouted]))[0, 0] == pytest.approx(model.predict_one(x))


@pytest.mark.parametrize("place", [0, 1, 9, 40])
@pytest.mark.parametrize("column", [0, 1])
def test_a_wild_value_among_the_first_rows_does_no_harm(place, column):
    values = np.random.default_rng(0).normal(size=2000) * [[1], [3]]
    values[column, place] = 999_999
    many, one = streamgd.Model(), learned(streamgd.Model(), [({"x": x}, y) for x, y in values.T])
    many.learn_many({"x": values[0]}, values[1])
    assert many.coefficients == pytest.approx(one.coefficients, rel=1e-12)
    assert one.coefficients == pytest.approx({"x": 3}, abs=0.01)
    assert one.summary()["wild"] == 1


def test_dates_and_sparse_text_in_rows_that_lack_most_columns():
    model = streamgd.Model()
    model.learn_many({"a": [5.0], "b": [1.0]}, [2.0])
    model.learn_many(pd.DataFrame({"day": pd.to_datetime(["2020-01-01"]), "word": "x"}), [2.0])
    assert {"name": "day", "kind": "time"} in model.summary()["columns"]
    x = {"day": dt.date(2020, 1, 2), "word": "z"}
    assert sum(value * weight for _, value, weight in model.explain_one(x)) == pytest.approx(model.predict_one(x))


@pytest.mark.parametrize("options", [{"weight": np.ones(3)}, {"features": 3}, {"intercept": "no"}, {"warm_start": 1}])
def test_an_option_of_the_wrong_type_is_named(frame, options):
    with pytest.raises(streamgd.UsageError, match=f"option {min(options)}(=False)? takes"):
        streamgd.train(frame, "price", **options)


def test_memory_lets_a_model_recover_from_drift():
    rng = np.random.default_rng(0)
    x = rng.normal(size=21_000)
    y = np.where(np.arange(len(x)) < 20_000, 3, -3) * x + rng.normal(0, 0.1, len(x))
    lasting, forgetful = streamgd.Model(), streamgd.Model(memory=200)
    for model in (lasting, forgetful):
        model.learn_many({"x": x}, y)
    assert forgetful.coefficients["x"] == pytest.approx(-3, abs=0.1)
    assert lasting.coefficients["x"] > -2


def test_a_loop_checkpoints_and_a_copy_goes_on_with_the_same_bits(frame, tmp_path):
    model, rows = streamgd.Model(), rows_of(frame, "price")
    model.checkpoint(tmp_path / "m", every=100)
    saved = streamgd.load(learned(model, rows[:250]) and tmp_path / "m")
    assert saved.step == 200
    assert learned(saved, rows[200:]).coefficients == learned(model, rows[250:]).coefficients


def test_the_step_counter_has_64_bits():
    model = streamgd.Model(rule="plain", standardize=False, intercept=False)
    model.step = 2**40
    model.learn_one({"x": 1.0}, 1.0)
    assert (model.step, model.coefficients["x"]) == (2**40 + 1, pytest.approx(2 * 5 / (2**40 + 50)))


def test_the_readers_are_lazy_and_feed_a_model(frame):
    def tables():
        yield from [houses(50_000)] * 12
        raise AssertionError("read to the end")

    X, y = next(streamgd.read_batches(tables(), "price", features=FEATURES, batch_size=100))
    assert (X.column_names, len(y)) == (FEATURES, 100)
    frame.loc[3, "price"], model = None, streamgd.Model()
    for X, y in streamgd.read_batches(frame, "price", features=FEATURES, batch_size=64):
        model.learn_many(X, y)
    rows = list(streamgd.read_rows(frame, "price", features=FEATURES))
    assert len(rows) == len(frame) - 1
    assert_equal_to_rounding(learned(streamgd.Model(), rows), model, frame)
