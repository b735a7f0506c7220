"""A warm start of a full-pass solver comes out as training on all rows would."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import streamgd


def nightly(days, path, **options):
    model = streamgd.train(days[0], "y", **options)
    for day in days[1:]:
        model.save(path)
        model = streamgd.train(day, "y", warm_start=path, solver=options.get("solver"))
    return model


def rare_events(loss, rows=20_000, seed=0):
    rng = np.random.default_rng(seed)
    level, x = rng.integers(60, size=rows), rng.normal(size=rows)
    margin = x + rng.normal(size=60)[level] - 4
    events = rng.poisson(np.exp(margin)) if loss == "poisson" else rng.random(rows) < special.expit(margin)
    y = np.where(events, "rare", rng.choice(["a", "b"], rows)) if loss == "softmax" else events
    return pd.DataFrame({"x": x, "c": [f"c{n}" for n in level], "y": y})


@pytest.mark.parametrize("loss", ["logistic", "poisson", "softmax"])
def test_many_nights_predict_a_rare_event_as_often_as_it_happens(tmp_path, loss):
    frame = rare_events(loss)
    model = nightly([frame[start : start + 1334] for start in range(0, len(frame), 1334)], tmp_path / "m", loss=loss)
    predicted = model.predict(frame) if loss == "poisson" else model.predict_proba(frame)[:, -1]
    happened = frame["y"] == "rare" if loss == "softmax" else frame["y"]
    assert predicted.mean() == pytest.approx(happened.mean(), rel=0.04)
    assert "standard_errors" not in model.describe()


def clusters(labels, rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(list(labels), rows)
    centers = np.array([{"a": (0, 0), "b": (1.5, 0), "c": (0, 2), "d": (2, 2)}[label] for label in y])
    x, z = (centers + rng.normal(size=(rows, 2))).T
    return pd.DataFrame({"x": x, "z": z, "town": rng.choice(["Bath", "York"], rows), "y": y})


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize(("first", "second"), [("ab", "abc"), ("ba", "abcd"), ("abc", "abcd")])
def test_a_new_class_gets_its_share(tmp_path, solver, first, second):
    days = [clusters(first, 6000, 0), clusters(second, 2000, 1)]
    model, both = nightly(days, tmp_path / "m", solver=solver), pd.concat(days)
    expected = streamgd.train(both, "y").predict_proba(both)
    np.testing.assert_allclose(model.predict_proba(both).mean(axis=0), expected.mean(axis=0), rtol=0.08)
    assert np.abs(model.predict_proba(both) - expected).mean() < 0.015


def test_a_night_of_nothing_but_a_new_class(tmp_path):
    days = [clusters("ab", 3000, 0), clusters("c", 1000, 1)]
    model, both = nightly(days, tmp_path / "m"), pd.concat(days)
    assert model.predict_proba(both)[:, 2].mean() == pytest.approx(0.25, abs=0.05)
    assert model.evaluate(both)["accuracy"] > streamgd.train(both, "y").evaluate(both)["accuracy"] - 0.03


@pytest.mark.parametrize(("solver", "tolerance"), [("newton", 1e-7), ("lbfgs", 0.15)])
def test_least_squares_with_new_columns_equals_training_on_all_rows(tmp_path, solver, tolerance):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=3000), "shop": rng.choice(["a", "b", "c"], 3000)})
    frame = frame.assign(price=1e9 + rng.normal(size=3000), town=rng.choice(["Bath", "York"], 3000))
    late = 5 * (frame["price"] - 1e9) + 20 + 3 * (frame["town"] == "York")
    frame["y"] = 2 * frame["x"] + (frame["shop"] == "a") + late * (frame.index >= 1500) + rng.normal(size=3000)
    days = [frame[:1500].drop(columns=["price", "town"]), frame[1500:]]
    both = pd.concat(days)
    expected = streamgd.train(both, "y").predict(both)
    np.testing.assert_allclose(nightly(days, tmp_path / "m", solver=solver).predict(both), expected, atol=tolerance)
