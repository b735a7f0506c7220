"""A model that was trained on files, and the events that it is then sent."""

import pickle

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES

import streamgd

HOUSE = {"size": 900.0, "age": 0.01, "town": "Hull"}


@pytest.fixture
def model(frame):
    return streamgd.train(frame, "style", features=FEATURES)


def test_it_keeps_its_columns_and_counts_what_it_ignores(model, caplog):
    names = model.coefficients["flat"].keys()
    for n in range(300):
        model.learn_one(HOUSE | {"request_id": f"r{n}"}, "flat")
    model.learn_many(pd.DataFrame([HOUSE | {"request_id": object()}] * 5), ["flat"] * 5)
    assert model.coefficients["flat"].keys() == names
    assert model.summary()["ignored_keys"] == {"request_id": 305}
    assert caplog.text.count("request_id") == 1
    model.configure(grow=True)
    model.learn_one(HOUSE | {"rooms": 3}, "castle")
    assert "rooms" in model.coefficients["castle"]


def test_it_keeps_its_labels(model):
    model.learn_one(HOUSE, "Flat")
    model.learn_many(pd.DataFrame([HOUSE]), ["FLAT"])
    before = pickle.dumps(model)
    with pytest.raises(streamgd.DataError, match="Did you mean 'villa'"):
        model.learn_one(HOUSE, "vila")
    with pytest.raises(streamgd.DataError, match="Did you mean 'villa'"):
        model.learn_many(pd.DataFrame([HOUSE]), ["vila"])
    assert (model.labels, pickle.dumps(model)) == (["barn", "flat", "villa"], before)


def test_a_misspelt_key_is_named_once_and_stops_nothing(model, caplog):
    x = {"size": 900.0, "age": 0.01, "twon": "Hull"}
    for call in (
        lambda model: model.predict_one(x),
        lambda model: model.learn_one(x, "flat"),
        lambda model: model._margin_many(pd.DataFrame([x])),
    ):
        caplog.clear()
        call(twin := pickle.loads(pickle.dumps(model))), call(twin)
        assert caplog.messages == ["The model has no column 'twon', and ignores it. Did you mean 'town'?"]
    assert model.margin_one(x) == model.margin_one({"size": 900.0, "age": 0.01})


def test_text_is_read_as_a_files_would_be(frame):
    frame["garden"] = frame["sold"] == 1
    model = streamgd.train(frame, "price", features=[*FEATURES, "garden"], missing=-999)
    sent = {"size": " 1,200.5", "age": "NA", "town": "-999", "garden": "TRUE"}
    meant = {"size": 1200.5, "age": None, "town": None, "garden": True}
    assert model.predict_one(sent) == model.predict_one(meant) == model.predict_one(meant | {"age": -999})
    assert model.predict(pd.DataFrame([meant | {"age": -999.0}]))[0] == pytest.approx(model.predict_one(meant))
    twin = pickle.loads(pickle.dumps(model))
    model.learn_one(sent, "81.5", "2")
    twin.learn_one(meant, 81.5, 2)
    assert model.coefficients == twin.coefficients


def test_a_unix_time_is_read_in_the_unit_that_its_size_shows():
    at = pd.date_range("2024-01-01", periods=500, freq="h")
    model, seconds = streamgd.train(pd.DataFrame({"at": at, "y": np.arange(500.0)}), "y"), int(at[100].timestamp())
    for value in (seconds, seconds * 1000, seconds * 1e3, str(seconds * 10**6), seconds * 10**9):
        assert model.predict_one({"at": value}) == pytest.approx(100)
    with pytest.raises(streamgd.DataError, match="'at'"):
        model.predict_one({"at": 20240105})


@pytest.mark.parametrize("x", [{"size": 1e90, "age": 1e90}, {"size": 1e90, "age": 1e90, "new": 1}])
def test_a_crossing_that_is_too_large_is_refused_in_an_event_too(frame, x):
    model = streamgd.train(frame, "price", features=FEATURES, interact="size:age", solver="sgd", grow=True)
    model.learn_one(HOUSE, 80.0)
    before = pickle.dumps(model)
    with pytest.raises(streamgd.DataError, match="size:age"):
        model.learn_one(x, 1.0)
    assert pickle.dumps(model) == before


def test_labels_can_be_renamed_after_one_was_called_positive(frame):
    model = streamgd.train(
        frame.assign(sold=np.where(frame["sold"], "a", "b")), "sold", features=FEATURES, positive="a"
    )
    before = model.predict_proba_one(HOUSE)["a"]
    model.rename_labels(["gone", "kept"])
    model = pickle.loads(pickle.dumps(model))
    assert (model.summary()["positive"], model.predict_proba_one(HOUSE)["gone"]) == ("gone", before)
    model.learn_one(HOUSE, "gone")
    assert model.predict_proba_one(HOUSE)["gone"] > before


@pytest.mark.parametrize("target", ["price", "style"])
@pytest.mark.parametrize(("column", "value"), [("size", np.inf), ("rooms", -1e120), ("shift", np.nan)])
def test_a_row_that_cannot_be_scored_is_named_or_skipped(frame, target, column, value):
    frame = frame.assign(rooms=np.arange(len(frame)) % 5.0, shift=0.0)
    model = streamgd.train(frame, target, features=FEATURES, interact="town:rooms", offset="shift")
    faulty = frame.copy()
    faulty.loc[[250, 599], column] = value
    with pytest.raises(streamgd.DataError, match=f"row 251: '[a-z:]*{column}"):
        model.predict(faulty)
    expected = model.margins(frame)
    expected[[250, 599]] = np.nan
    np.testing.assert_array_equal(model.margins(faulty, on_bad_rows="skip"), expected)


def test_a_frames_index_is_learned_only_by_a_model_that_has_it(frame):
    numbers, prices = frame[["size"]], frame["price"]
    indexed, plain, model = numbers.set_index(frame["town"]), streamgd.Model(), streamgd.Model()
    plain.learn_many(numbers, prices)
    model.learn_many(indexed, prices)
    assert model.coefficients == plain.coefficients
    model = streamgd.train(frame, "price", features=["size", "town"], grow=True)
    np.testing.assert_array_equal(model._margin_many(indexed.assign(new=1.0)), model.margins(frame))
    model = streamgd.train(frame, "price", features="size", offset="visits")
    np.testing.assert_array_equal(model._margin_many(numbers.set_index(frame["visits"])), model.margins(frame))
