"""SGD on columns that are dirty, skewed or collinear, against the exact fit or the truth."""

import numpy as np
import pandas as pd
import pytest

import streamgd

ROWS = 20_000


def plane(rows=ROWS, seed=0):
    x, z, noise = np.random.default_rng(seed).normal(size=(3, rows))
    return pd.DataFrame({"x": x, "z": z, "y": 3 * x + 2 * z + noise})


def from_file(frame, **options):
    return streamgd.train(frame, "y", solver="sgd", **options)


def online(frame, rule="adaptive", **options):
    model = streamgd.Model(rule=rule, **options)
    model.learn_many(frame.drop(columns="y"), frame["y"])
    return model


def excess(model, frame, metric, **options):
    return model.evaluate(frame)[metric] / streamgd.train(frame, "y", **options).evaluate(frame)[metric] - 1


def newton(frame, **options):
    return online(frame, "newton", **options)


ways = pytest.mark.parametrize("learn", [from_file, online, newton])


@ways
@pytest.mark.parametrize(("column", "value"), [("x", 30), ("x", -1000), ("x", 1e30), ("y", 1000), ("y", 1e30)])
@pytest.mark.parametrize("places", [[30], [ROWS - 3], range(500, ROWS, 500), range(15_000, 15_100)])
def test_outliers_are_passed_over_and_counted(learn, column, value, places):
    frame = plane()
    frame.loc[list(places), column] = 4 * value if learn is newton else value  # to stay exact, it has_beliefs more
    model = learn(frame)
    assert [model.intercept, *model.coefficients.values()] == pytest.approx([0, 3, 2], abs=0.08)
    assert model.summary()["wild"] == len(places)


@ways
def test_an_outlier_that_has_the_right_label_spoils_no_scale(learn):
    frame = plane()
    frame["y"] = frame["x"] + np.random.default_rng(1).logistic(size=ROWS) > 0
    frame.loc[frame.index[frame["y"]][[2000, 5000]], "x"] = 99_999
    assert learn(frame).coefficients["x"] == pytest.approx(1, abs=0.1)


def test_outliers_in_a_product():
    frame = plane()
    frame["y"] += frame["x"] * frame["z"]
    frame.loc[::2000, "x"] = 99_999
    assert list(from_file(frame, interact=["x:z"]).coefficients.values()) == pytest.approx([3, 2, 1], abs=0.03)


@ways
@pytest.mark.parametrize("kind", ["cauchy", "single"])
def test_far_values_that_move_the_target_are_learned(learn, kind):
    frame = plane()
    more = np.random.default_rng(1).standard_cauchy(ROWS) if kind == "cauchy" else 1e5 * (frame.index == 15_000)
    model = learn(frame.assign(x=frame["x"] + more, y=frame["y"] + 3 * more))
    assert model.coefficients["x"] == pytest.approx(3, abs=0.003)
    assert model.summary()["wild"] == 0


@ways
@pytest.mark.parametrize("spelling", [{False: 0.0, True: 1.0}, {False: "usual", True: "rare"}])
def test_a_far_target_that_a_rare_feature_explains_is_learned(learn, spelling):
    frame = plane()
    rare = pd.Series(frame.index % 200 == 150)
    frame = frame.assign(kind=rare.map(spelling), y=frame["y"] + 1000 * rare)
    assert (learn(frame).predict(frame[rare]) - frame["y"][rare]).mean() == pytest.approx(0, abs=10)


@pytest.mark.parametrize("change", [lambda f: f.assign(x=f["x"] * 1000), lambda f: f.assign(y=f["y"] + 1000)])
def test_a_stream_whose_units_change_is_followed(change):
    later = change(plane(5000, seed=1))
    assert online(pd.concat([plane(), later])).evaluate(later)["rmse"] < 1.1


@ways
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_log_link_holds_in_a_skewed_tail(learn, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"size": np.exp(1.5 * rng.normal(size=ROWS)), "x": rng.normal(size=ROWS)})
    frame["y"] = rng.poisson(np.sqrt(frame["size"]) * np.exp(frame["x"] / 2))
    assert excess(learn(frame, loss="poisson"), frame, "poisson_loss", loss="poisson") < 0.05


def test_nearly_equal_columns_are_told_apart():
    frame = plane()
    frame = pd.DataFrame({"open": 1000 * frame["z"], "close": 1000 * frame["z"] + frame["x"], "y": frame["y"]})
    model = from_file(frame)
    assert model.coefficients["close"] == pytest.approx(3, abs=0.05)
    online_rows = frame[:100]
    model.learn_many(online_rows[["open", "close"]], online_rows["y"])
    assert excess(model, frame, "rmse") < 0.005


def test_a_number_that_varies_little_within_levels():
    rng, frame = np.random.default_rng(1), plane(100_000)
    level = rng.integers(20, size=len(frame))
    within = 0.3 * frame["x"]
    frame = pd.DataFrame({"x": rng.normal(size=20)[level] + within, "g": level, "y": 5 * within + frame["z"]})
    assert from_file(frame, categorical=["g"]).coefficients["x"] == pytest.approx(5, abs=0.05)
