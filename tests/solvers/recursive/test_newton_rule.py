"""The rule newton: the batch fit after every event, drift, distributions and the way to and from files."""

import pickle

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, assert_equal_to_rounding, houses, least_squares
from sklearn.metrics import log_loss

import streamgd
from streamgd.cli import run
from streamgd.river import SGDRegressor


def learned(model, frame, target="y", weights=None):
    rows = frame.drop(columns=target).to_dict("records")
    for x, y, w in zip(rows, frame[target], np.ones(len(frame)) if weights is None else weights, strict=True):
        model.learn_one(x, y, w)
    return model


def awkward(rows, seed=0):
    """With a late number, late text, missing values, and a constant, a copied and a far column."""
    rng = np.random.default_rng(seed)
    a, b, late, noise = rng.normal(size=(4, rows))
    town, kind = rng.choice(["Bath", "Rye", "York"], rows), rng.choice(["p", "q"], rows)
    frame = pd.DataFrame({"a": a, "b": b, "copy": 3 * a, "one": 1.0, "far": 1e9 + b**2, "town": town})
    frame = frame.assign(late=late, kind=kind, y=a - 2 * b + late + (town == "Rye") + (kind == "p") + noise)
    frame.loc[:39, "late"], frame.loc[:59, "kind"] = np.nan, None
    frame.loc[rng.random(rows) < 0.1, "b"] = np.nan
    return frame


def design_of(frame):
    numbers = frame[["a", "b", "late"]]
    indicators = pd.get_dummies(frame[["town", "kind"]], dummy_na=True)
    return np.column_stack([numbers.fillna(0), numbers.isna(), frame["far"] - 1e9, indicators]).astype(float)


@pytest.mark.parametrize(("rows", "l2"), [(30, 0), (45, 0), (70, 0), (150, None), (2000, None)])
def test_the_model_is_the_weighted_batch_fit_of_the_events_so_far(rows, l2):
    frame, weights = awkward(2000)[:rows], np.random.default_rng(1).uniform(0.2, 3, rows)
    model, X = (
        learned(streamgd.Model(l2=l2), frame, weights=weights),
        np.column_stack([np.ones(rows), design_of(frame)]),
    )
    expected = X @ np.linalg.lstsq(X * weights[:, None] ** 0.5, frame["y"] * weights**0.5, rcond=1e-10)[0]
    events = frame.drop(columns="y").to_dict("records")
    np.testing.assert_allclose([model.predict_one(x) for x in events], expected, atol=1e-6)
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-6)
    assert (model.summary()["rule"], model.step) == ("newton", rows)


def test_it_is_exact_from_files_to_events_and_back(tmp_path):
    frame = awkward(900)
    whole = streamgd.train(frame, "y").predict(frame)
    model = learned(streamgd.train(frame[:300], "y"), frame[300:600])
    np.testing.assert_allclose(model.predict(frame), streamgd.train(frame[:600], "y").predict(frame), atol=1e-6)
    for start in (model, learned(streamgd.Model(), frame[:600])):
        start.save(tmp_path / "m")
        again = streamgd.train(frame[600:], "y", warm_start=tmp_path / "m")
        np.testing.assert_allclose(again.predict(frame), whole, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"standardize": False}])
@pytest.mark.parametrize("size", [9, 133, 3000])
def test_tables_are_learned_in_blocks_as_their_rows_would_be(size, options):
    frame, weights = awkward(3000), np.random.default_rng(1).choice([0, 0.5, 1, 3], 3000)
    frame["trend"], frame["waking"] = np.arange(3000.0) ** 2, np.where(np.arange(3000) < 1500, 0, frame["a"] ** 2)
    frame.loc[1000:, "a"] *= 8
    frame.loc[2000::50, "town"], frame.loc[2200::30, "a"] = "Hull", np.nan
    frame.loc[[700, 701, 2500], "y"], frame.loc[1800, "b"] = 1e6, 1e5
    frame = frame.drop(columns=["far", "copy"])
    one, many = learned(streamgd.Model(**options), frame, weights=weights), streamgd.Model(**options)
    for start in range(0, 3000, size):
        rows = slice(start, start + size)
        many.learn_many(frame.drop(columns="y")[rows], frame["y"][rows], weights[rows])
    assert (many.step, many.summary()["wild"]) == (one.step, one.summary()["wild"])
    np.testing.assert_allclose(many.predict(frame), one.predict(frame), rtol=1e-8, atol=1e-8)
    for row in ({"a": 1.0}, {"b": 2.0, "town": "Leeds"}):
        ours, theirs = many.predict_one(row, with_dist=True), one.predict_one(row, with_dist=True)
        assert (ours.mean, ours.stdev) == pytest.approx((theirs.mean, theirs.stdev), rel=1e-4)


def test_a_long_stream_of_collinear_columns_keeps_its_digits():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 500_000))
    table, model = {"a": a + 1e6, "near": a + 1e-4 * b, "same": a / 3}, streamgd.Model()
    model.learn_many(table, y := a + b + noise)
    np.testing.assert_allclose(model.predict(table), least_squares(np.column_stack([a, b]), y), atol=1e-3)


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic"])
def test_a_late_outlier_is_passed_over(column, loss):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 20_000))
    targets = {"squared": x + noise, "poisson": rng.poisson(np.exp(x)), "logistic": x > rng.logistic(size=len(x))}
    frame, model = pd.DataFrame({"x": x, "y": targets[loss].astype(float)}), streamgd.Model(loss=loss)
    frame.loc[18_000, "x" if loss == "logistic" else column] = 99_999
    model.learn_many(frame[["x"]], frame["y"])
    assert model.coefficients["x"] == pytest.approx(1, abs=0.05)


def test_far_values_that_the_target_bears_out_or_that_keep_coming_are_believed():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 2000))
    x[500], model = 5000, streamgd.Model()
    model.learn_many({"x": x}, 2 * x + noise)
    assert model.coefficients["x"] == pytest.approx(np.polyfit(x, 2 * x + noise, 1)[0], rel=1e-9)
    model.learn_many({"x": x[1000:]}, np.full(1000, 1e7))
    assert model.summary()["wild"] < 30


@pytest.mark.parametrize(
    ("target", "options"), [("sold", {"loss": "logistic"}), ("style", {}), ("price", {"delta": 5.0})]
)
def test_other_losses_come_near_the_batch_fit(target, options):
    frame = houses(4000)[[*FEATURES, target]]
    online, batch = streamgd.Model(**options), streamgd.train(frame, target, **options)
    online.learn_many(frame[FEATURES], frame[target])

    def loss(model):
        if model.classifies:
            return log_loss(frame[target], model.predict_proba(frame))
        return np.abs(model.predict(frame) - frame[target]).mean()

    assert (online.summary()["rule"], loss(online)) == ("newton", pytest.approx(loss(batch), rel=0.005))


@pytest.mark.parametrize("classifies", [False, True])
def test_a_wide_model_goes_on_with_adaptive_without_a_jolt(classifies):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 4000))
    frame = pd.DataFrame({"x": x, "id": [f"u{rng.integers(1 + n // 20)}" for n in range(4000)]})
    y, probe = x + noise > 0 if classifies else 3 * x + noise, {"x": 1.0, "id": "u0"}
    one, many, margins, rules = streamgd.Model(), streamgd.Model(), [], []
    for n, row in enumerate(frame.to_dict("records")):
        one.learn_one(row, y[n])
        margins.append(one.margin_one(probe))
        if n in (2800, 3999):
            rules.append(one.summary()["rule"])
    many.learn_many(frame, y)
    assert (rules, one.step) == (["newton", "adaptive"], 4000)
    assert_equal_to_rounding(many, one, frame)
    assert np.abs(np.diff(margins[2800:])).max() < 0.2


@pytest.mark.parametrize("first", [0, 100, 160])
def test_a_fit_of_too_few_rows_does_not_hold_sgd_back(first):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(3000, 170 if first == 0 else first))).add_prefix("x")
    y = frame.sum(axis=1) / 10 + rng.normal(size=3000)
    frame["id"] = [f"u{n * (167 - first) // 165 % 300}" for n in range(3000)]
    errors = []
    for rule in ("newton", "adaptive"):
        (model := streamgd.Model(rule=rule)).learn_many(frame[:2000], y[:2000])
        errors.append(np.mean((model.predict(frame[2000:]) - y[2000:]) ** 2))
    assert errors[0] < 1.15 * errors[1]


def drifting(rows):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, rows))
    return pd.DataFrame({"x": x, "y": np.where(np.arange(rows) < rows - 300, 3, -3) * x + 0.1 * noise})


def test_an_automatic_memory_follows_drift_and_costs_little_without_it():
    frame, errors = drifting(3000), {}
    for memory in (None, "auto"):
        model, errors[memory] = streamgd.Model(memory=memory), []
        for x, y in frame.to_numpy():
            errors[memory].append(abs(model.predict_one({"x": x}) - y))
            model.learn_one({"x": x}, y)
    assert np.mean(errors["auto"][100:2700]) < 1.03 * np.mean(errors[None][100:2700])
    assert np.mean(errors["auto"][2800:]) < 0.1
    assert model.summary()["memory"] < 300
    assert pickle.loads(pickle.dumps(model)).predict_one({"x": 1.0}) == pytest.approx(model.predict_one({"x": 1.0}))


def test_the_command_finds_a_memory_as_events_do(tmp_path):
    (frame := drifting(3000)).to_parquet(tmp_path / "a.parquet")
    assert not run(f"train {tmp_path}/a.parquet --target y --memory auto --model {tmp_path}/m --quiet".split())
    model, events = streamgd.load(tmp_path / "m"), learned(streamgd.Model(memory="auto"), frame)
    assert (model.step, model.coefficients) == (3000, pytest.approx(events.coefficients, rel=1e-6))


def test_a_job_hands_over_in_the_middle_of_its_pass():
    frame = drifting(50_000)[:40_000].assign(id="u")
    late = frame.assign(id=[f"u{n % 400}" for n in range(40_000)])
    model = streamgd.train(iter([frame] * 20 + [late]), "y", rule="newton")
    assert (model.step, model.summary()["rule"]) == (840_000, "adaptive")
    assert model.coefficients["x"] == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("options", [{"l1": 0.1}, {"loss": "hinge"}, {"rule": "adam"}])
def test_an_automatic_memory_needs_newtons_steps(options):
    with pytest.raises(streamgd.UsageError, match=min(options)):
        streamgd.Model(memory="auto", **options)


def test_the_distribution_is_the_classical_one_for_a_new_target():
    frame = awkward(200)[["a", "town", "y"]]
    X = np.column_stack([frame["a"], pd.get_dummies(frame["town"])]).astype(float)
    theta, [squares], *_ = np.linalg.lstsq(X, frame["y"])
    row, x = np.array([4.0, 0, 1, 0]), {"a": 4.0, "town": "Rye"}
    expected = row @ theta, np.sqrt(squares / 196 * (1 + row @ np.linalg.solve(X.T @ X, row)))
    gaussian = learned(SGDRegressor(), frame).predict_one(x, with_dist=True)
    normal = streamgd.train(frame, "y").predict_one(x, with_dist=True)
    assert (gaussian.mu, gaussian.sigma) == pytest.approx(expected, rel=1e-4)
    assert (normal.mean, normal.stdev) == pytest.approx(expected, rel=1e-4)
    with pytest.raises(streamgd.UsageError, match="newton"):
        learned(streamgd.Model(rule="adaptive"), frame).predict_one(x, with_dist=True)
