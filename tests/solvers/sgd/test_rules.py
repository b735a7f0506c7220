"""The classic updates step for step, and the safe ones against the optimum."""

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, houses

import streamgd
from streamgd.engine.shuffle import Windows
from streamgd.solvers.sgd import optimizer as sgd

RAW = {"solver": "sgd", "rule": "plain", "standardize": False, "shuffle": False}
SCHEDULES = {
    "anneal": ({}, lambda t: 5 / (t + 50)),
    "constant": ({"learning_rate": 0.02}, lambda t: 0.02),
    "invscaling": ({"schedule": "invscaling", "learning_rate": 0.05}, lambda t: 0.05 / (t + 1) ** 0.25),
}


def small(rows=250):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "c": rng.choice(["a", "b"], rows)})
    frame["y"] = 3 + 2 * frame["x"] + (frame["c"] == "a") + rng.normal(size=rows)
    return frame, np.column_stack([np.ones(rows), frame["x"], frame["c"] == "a", frame["c"] == "b"])


def theta_of(model):
    return [model.intercept, *(model.coefficients[name] for name in ("x", "c=a", "c=b"))]


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("batch_size", [1, 64])
def test_the_plain_rule_is_the_textbook_update(small_blocks, schedule, batch_size):
    (frame, X), (options, rate), theta = small(), SCHEDULES[schedule], np.zeros(4)
    starts = [*range(0, len(X), batch_size)] * 2
    for t, start in enumerate(starts):
        A, b = X[start : start + batch_size], frame["y"].to_numpy()[start : start + batch_size]
        theta -= rate(t) * (2 * A.T @ (A @ theta - b) / len(b) + 0.3 * theta * [0, 1, 1, 1])
    model = streamgd.train(frame, "y", **RAW, **options, batch_size=batch_size, epochs=2, l2=0.3)
    np.testing.assert_allclose(theta_of(model), theta, atol=1e-12)
    assert model.step == len(starts)


@pytest.mark.parametrize("columns", [1, 7, 8, 9, 24, 29])
def test_the_plain_rule_holds_whatever_the_width(columns):
    X, theta = np.random.default_rng(columns).normal(size=(60, columns + 1)), np.zeros(columns + 1)
    y, X[:, 0] = X.sum(axis=1), 1
    for row, target in zip(X, y, strict=True):
        theta -= 0.01 * 2 * (row @ theta - target) * row
    model = streamgd.train(pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=y), "y", **RAW, learning_rate=0.01)
    np.testing.assert_allclose([model.intercept, *model.coefficients.values()], theta, atol=1e-12)
    np.testing.assert_allclose(model.predict(X[:, 1:]), X @ theta, atol=1e-12)


@pytest.mark.parametrize("rule", ["adaptive", "plain", "adam", "ftrl"])
def test_the_kernel_for_usual_jobs_agrees_with_the_general_one(frame, rule, monkeypatch):
    def fit():
        return streamgd.train(frame, "sold", features=FEATURES, rule=rule, epochs=2).coefficients

    usual = fit()
    monkeypatch.setattr(sgd, "is_usual", lambda *_: False)
    assert fit() == pytest.approx(usual, rel=1e-8)


def test_bgd_is_the_textbook_update():
    (frame, X), theta = small(), np.ones(4)
    for _ in range(7):
        theta -= 0.1 * 2 * X.T @ (X @ theta - frame["y"]) / len(X)
    model = streamgd.train(frame, "y", solver="bgd", learning_rate=0.1, epochs=7, initial_theta=1, standardize=False)
    np.testing.assert_allclose(theta_of(model), theta, atol=1e-12)


def test_stopping_options():
    frame, _ = small()
    assert streamgd.train(frame, "y", **RAW, max_steps=77).summary()["rows"] == 77
    assert streamgd.train(frame, "y", **RAW, max_steps=777).step == 777
    assert streamgd.train(frame, "y", **RAW, epochs=50, stop_loss=100).summary()["epochs"] == 1
    assert 1 < streamgd.train(frame, "y", **RAW, epochs=500, tol=1e-4).summary()["epochs"] < 100


@pytest.mark.parametrize("options", [RAW, {"solver": "bgd", "learning_rate": 5.0}])
def test_divergence_says_what_to_change_and_saves_nothing(frame, tmp_path, options):
    with pytest.raises(streamgd.DivergenceError, match=r"t1|learning_rate"):
        streamgd.train(frame, "price", features=FEATURES, model=tmp_path / "m", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("batch_size", [1, 32])
@pytest.mark.parametrize("rule", ["adaptive", "adam", "ftrl"])
@pytest.mark.parametrize(
    ("target", "loss", "metric"),
    [("price", "squared", "rmse"), ("sold", "logistic", "log_loss"), ("visits", "poisson", "poisson_loss")],
)
@pytest.mark.slow
def test_one_pass_over_sorted_raw_rows_is_near_the_optimum(target, loss, metric, rule, batch_size):
    frame, options = houses(20_000).sort_values(target), {"features": FEATURES, "loss": loss}
    best = streamgd.train(frame, target, **options).evaluate(frame)[metric]
    model = streamgd.train(frame, target, **options, solver="sgd", rule=rule, batch_size=batch_size)
    assert model.evaluate(frame)[metric] < 1.005 * best
    assert model.summary()["rows_seen"] == len(frame)


@pytest.mark.parametrize("rule", ["adaptive", "adam", "ftrl"])
def test_rescaling_changes_no_prediction(frame, rule):
    scaled = frame.assign(size=frame["size"] * 1e6 + 1e9, age=frame["age"] * -1e-5, price=frame["price"] * 1e-4 - 3)
    plain, other = (streamgd.train(f, "price", features=FEATURES, solver="sgd", rule=rule) for f in (frame, scaled))
    np.testing.assert_allclose((other.predict(scaled) + 3) * 1e4, plain.predict(frame), rtol=1e-7)


@pytest.mark.parametrize("column", ["size", "price"])
@pytest.mark.parametrize("wild", [1e7, 1e30])
def test_one_wild_value_does_not_wreck_the_model(column, wild):
    frame = houses(5000)
    spoiled = frame.copy()
    spoiled.loc[0, column] = wild
    clean, model = (streamgd.train(f, "price", features=FEATURES, solver="sgd") for f in (frame, spoiled))
    assert model.evaluate(frame)["rmse"] < 1.005 * clean.evaluate(frame)["rmse"]
    assert "outlier" in model.summary()["notes"][0]


@pytest.mark.parametrize("options", [{"quantile": 0.5}, {"delta": 1.0}])
def test_outliers_do_not_set_the_steps_of_a_robust_loss(options):
    x, noise, chance = np.random.default_rng(0).normal(size=(3, 20_000))
    model = streamgd.train({"x": x, "y": np.where(chance > 2.3, 1e6, 3 * x + noise)}, "y", solver="sgd", **options)
    assert (model.intercept, model.coefficients["x"]) == pytest.approx((0, 3), abs=0.06)


def test_a_quantile_is_found_when_the_noise_is_tiny_beside_the_signal():
    x, noise, chance = np.random.default_rng(0).normal(size=(3, 100_000))
    frame = pd.DataFrame({"x": x, "c": np.where(chance > 1.9, "rare", "usual")})
    frame["y"] = 1000 * (x + (frame["c"] == "rare")) + noise
    below = frame["y"] < streamgd.train(frame, "y", quantile=0.9).predict(frame)
    assert below.groupby(frame["c"]).mean().tolist() == pytest.approx([0.9, 0.9], abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_a_skewed_column_does_not_stall_a_poisson_fit(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"skewed": np.exp(2 * rng.normal(size=50_000)), "x": rng.normal(size=50_000)})
    frame["y"] = rng.poisson(np.exp(np.tanh(frame["skewed"]) / 2 + frame["x"] / 2))
    assert streamgd.train(frame, "y", loss="poisson", solver="sgd").coefficients["x"] == pytest.approx(0.5, abs=0.02)


def test_a_file_sorted_by_label_and_many_windows_long(small_blocks):
    frame = houses(8000).sort_values("sold")
    best = streamgd.train(frame, "sold", features=FEATURES).evaluate(frame)["log_loss"]
    assert streamgd.train(frame, "sold", features=FEATURES, solver="sgd").evaluate(frame)["log_loss"] < 1.01 * best


@pytest.mark.parametrize("rows", [1, 99, 5000, 123_457])
def test_windows_hold_each_row_once(small_blocks, rows):
    windows = Windows(rows, 48)
    spans = sorted(span for window in range(windows.count) for span in windows.spans(3, 1, window))
    assert [start for start, _ in spans] + [rows] == [0] + [stop for _, stop in spans]


@pytest.mark.parametrize("solver", ["sgd", "auto"])
def test_threads_change_no_bit_and_a_seed_does(small_blocks, frame, solver):
    def fit(**options):
        return streamgd.train(frame, "sold", features=FEATURES, solver=solver, holdout=0.1, **options).coefficients

    assert fit(threads=1) == fit(threads=5) != fit(seed=1)


def test_a_holdout_stops_at_its_best_epoch():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 100))).add_prefix("x").assign(y=lambda f: f["x0"] + rng.normal(size=200))
    found = streamgd.train(frame, "y", solver="sgd", holdout=0.3).describe()
    assert found["rows"] + found["rows_held_out"] == 200
    assert 40 < found["rows_held_out"] < 80
    assert found["epochs"] < 20
    assert found["holdout_loss"] == min(loss for _, loss in found["history"]["holdout"])


def test_held_out_rows_are_not_learned(frame):
    model = streamgd.train(frame, "price", features=FEATURES, holdout=0.25)
    found = model.summary()
    total = found["training_loss"] * found["rows"] + found["holdout_loss"] * found["rows_held_out"]
    assert total / len(frame) == pytest.approx(model.evaluate(frame)["rmse"] ** 2)
    assert model.evaluate(frame)["rmse"] > streamgd.train(frame, "price", features=FEATURES).evaluate(frame)["rmse"]
