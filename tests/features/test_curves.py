"""Curves and found crossings, against the functions that made the data."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import streamgd
from streamgd.features.curves.knots import knots_of
from streamgd.model.effects import effects
from streamgd.model.report import Report
from streamgd.sklearn import StreamClassifier, StreamRegressor
from streamgd.solvers.algebra.factorisation import inverse_root

GRID = pd.DataFrame({"x": np.linspace(-2.8, 2.8, 57), "z": 0.0})


def wavy(rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.uniform(-3, 3, rows), "z": rng.normal(size=rows)})
    return frame.assign(y=truth(frame) + 0.3 * rng.normal(size=rows))


def truth(frame):
    return (np.sin(2 * frame["x"]) + 0.5 * frame["z"]).to_numpy()


def rmse(found, expected):
    return np.sqrt(np.mean((np.ravel(found) - np.asarray(expected)) ** 2))


def terms(model):
    return {term["name"]: term for term in model.describe()["terms"]}


def crossed(model):
    return {frozenset(c["name"].split(":")) for c in model.summary()["columns"] if c["kind"] == "interaction"}


def test_a_curve_bends_and_a_line_stays_a_line_in_one_pass():
    model = streamgd.train(wavy(), "y", curves="all")
    assert rmse(model.predict(GRID), truth(GRID)) < 0.03
    assert model.summary()["epochs"] == 1
    assert model.summary()["curves"] == ["x", "z"]
    found = terms(model)
    assert found["z"]["degrees_of_freedom"] < 3 < 8 < found["x"]["degrees_of_freedom"]
    assert found["x"]["importance"] == pytest.approx(np.sin(2 * wavy()["x"]).std(), rel=0.05)
    far = pd.DataFrame({"x": 0.0, "z": [-10.0, 10.0]})
    np.testing.assert_allclose(model.predict(far), truth(far), atol=0.3)


def test_the_smoothness_is_the_most_probable_and_the_fit_is_the_posterior_mean():
    frame = wavy(400)
    model = streamgd.train(frame, "y", curves="x", l2=0)
    [curve], variances = model._state.encoder.smooths, model._state.solver.shrinkage.variances["curve 0"]
    hats = np.column_stack([np.interp(frame["x"], curve.axes[0].knots, unit) for unit in np.eye(curve.size)])
    X, y = np.column_stack([np.ones(400), frame["x"], frame["z"]]), frame["y"].to_numpy()

    def restricted(variances):
        V = np.eye(400) + 2 * hats @ np.tensordot(variances, curve.prior(), 1) @ hats.T
        inverse = np.linalg.inv(V)
        residuals = y - X @ np.linalg.solve(X.T @ inverse @ X, X.T @ inverse @ y)
        deviance = 397 * np.log(residuals @ inverse @ residuals)
        return deviance + np.linalg.slogdet(V)[1] + np.linalg.slogdet(X.T @ inverse @ X)[1], y - inverse @ residuals

    best, fitted = restricted(variances)
    np.testing.assert_allclose(model.predict(frame), fitted, atol=1e-6)
    for factor in (0.3, 3):
        assert best < restricted(variances * factor)[0]
        assert all(best < restricted(variances * factor**unit)[0] + 0.5 for unit in np.eye(len(variances)))


@pytest.mark.parametrize(
    "options", [{"solver": "lbfgs"}, {"solver": "sgd"}, {"l2": 1e-4}, {"l1": 1e-4}, {"loss": "huber"}]
)
def test_other_solvers_and_penalties_find_the_curve(options):
    model = streamgd.train(wavy(), "y", curves="all", **options)
    assert rmse(model.predict(GRID), truth(GRID)) < 0.06


@pytest.mark.parametrize("loss", ["logistic", "poisson", "tweedie"])
def test_other_losses_with_weights_and_an_offset(loss):
    frame, rng = wavy(8000), np.random.default_rng(1)
    frame = frame.assign(o=rng.normal(size=8000) / 2, w=rng.uniform(0.5, 2, 8000))
    margin = truth(frame) + frame["o"]
    frame["y"] = rng.random(8000) < special.expit(margin) if loss == "logistic" else rng.poisson(np.exp(margin))
    model = streamgd.train(frame, "y", curves="all", interact="auto", loss=loss, weight="w", offset="o")
    assert rmse(model.margins(GRID.assign(o=0.0)), truth(GRID)) < 0.15
    assert model.summary()["converged"]
    assert not crossed(model)


def test_each_class_gets_its_own_curve():
    frame = wavy(5000)
    margins = np.column_stack([2 * np.sin(2 * frame["x"]), 1 - frame["x"] ** 2 / 2, np.zeros(5000)])
    frame["y"] = np.array(list("abc"))[(margins + np.random.default_rng(1).gumbel(size=margins.shape)).argmax(axis=1)]
    model = streamgd.train(frame, "y", curves="all", interact="auto")
    assert np.abs(model.predict_proba(frame) - special.softmax(margins, axis=1)).mean() < 0.025


def test_skew_ties_outliers_and_missing_values():
    rng = np.random.default_rng(0)
    x = np.where(rng.random(6000) < 0.4, 0, rng.lognormal(3, 2, 6000))
    x[:3], x[3:300] = 1e12, np.nan
    expected = np.where(np.isnan(x), -2, np.log1p(np.minimum(x, 1e4)))
    frame = pd.DataFrame({"x": x, "few": rng.integers(4, size=6000), "same": 1.0})
    expected += frame["few"] == 2
    model = streamgd.train(frame.assign(y=expected + 0.3 * rng.normal(size=6000)), "y", curves="all")
    assert rmse(model.predict(frame), expected) < 0.07


def test_knots_cover_the_range_and_are_not_wasted_on_a_tie():
    values = np.append(np.zeros(9000), np.random.default_rng(0).lognormal(size=1000))
    knots = knots_of(values, 32)
    assert (knots[0], knots[-1]) == (0, values.max())
    assert len(knots) > 24


@pytest.mark.parametrize("form", ["parquet", "csv.gz", "stream"])
def test_sorted_data_whose_sample_misleads(form, tmp_path, limits):
    limits(whole_sample_bytes=1 << 14, sample_head_rows=800)
    frame, data = wavy(20_000).sort_values("x"), tmp_path / f"sorted.{form}"
    if form == "stream":
        data = (frame[start : start + 500] for start in range(0, 20_000, 500))
    elif form == "parquet":
        frame.to_parquet(data, index=False, row_group_size=1000)
    else:
        data.write_bytes(gzip.compress(frame.to_csv(index=False).encode(), 1))
    model = streamgd.train(data, "y", curves="all")
    assert rmse(model.predict(GRID), truth(GRID)) < 0.04
    assert model.summary()["epochs"] == 1


@pytest.mark.parametrize(
    ("step", "rows", "cycles"), [("h", 1000, {"day", "week"}), ("D", 1200, {"week", "year"}), ("SMS", 40, set())]
)
def test_a_time_gets_the_cycles_that_the_data_can_support(step, rows, cycles):
    at = pd.date_range("2020-01-01", periods=rows, freq=step)
    expected = np.arange(rows) / rows + np.sin(2 * np.pi * at.hour / 24) + (at.day_of_week >= 5) * ("week" in cycles)
    expected += np.cos(2 * np.pi * at.day_of_year / 365.25) * ("year" in cycles)
    frame = pd.DataFrame({"at": at, "y": expected + 0.1 * np.random.default_rng(0).normal(size=rows)})
    past = rows * 9 // 10
    model = streamgd.train(frame[:past], "y", curves="at")
    assert {name for name, term in terms(model).items() if term["kind"] == "cycle"} == {f"at ({c})" for c in cycles}
    assert rmse(model.predict(frame[past:]), expected[past:]) < 0.1


def mixed(rows=6000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.uniform(-2, 2, (rows, 4)), columns=list("abcd"))
    frame = frame.assign(g=rng.choice(list("pqr"), rows), h=rng.choice(list("stuvw"), rows))
    expected = np.sin(frame["a"]) * frame["b"] + (frame["g"] == "p") * frame["c"] ** 2
    expected += (frame["g"] == "q") & (frame["h"] == "s")
    return frame.assign(y=expected + 0.3 * rng.normal(size=rows)), expected


@pytest.mark.parametrize("interact", ["auto", "a:b,g:c,auto"])
def test_the_crossings_that_help_are_found(interact):
    model = streamgd.train(mixed()[0], "y", curves="all", interact=interact)
    assert crossed(model) == {frozenset("ab"), frozenset("cg"), frozenset("gh")}
    other, expected = mixed(1000, 1)
    assert rmse(model.predict(other), expected) < 0.07


def test_neither_uneven_noise_nor_an_outlier_passes_for_a_crossing():
    frame, rng = mixed()[0], np.random.default_rng(1)
    frame["y"] = frame["a"] ** 2 + np.exp(frame["b"] * frame["c"] / 2) * rng.standard_t(3, len(frame))
    frame.loc[0, "y"] = 300
    assert not crossed(streamgd.train(frame, "y", curves="all", interact="auto"))


def test_among_many_numbers_without_curves_a_product_is_found():
    X = np.random.default_rng(0).normal(size=(1500, 70))
    frame = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=2 * X[:, 61] * X[:, 68] + X[:, 0])
    model = streamgd.train(frame, "y", interact="auto")
    assert crossed(model) == {frozenset(["x60", "x67"])}
    assert model.coefficients["x60:x67"] == pytest.approx(2, abs=0.1)


def test_the_json_is_enough_to_score_elsewhere():
    frame, _ = mixed(2000)
    model = streamgd.train(frame, "y", curves="all", interact="a:b,g:c")
    rows, margins = frame[:50].assign(a=np.linspace(-5, 5, 50)), 0.0
    for feature in json.loads(json.dumps(model.describe(), allow_nan=False))["features"]:
        weights = np.array(feature["weights"][0])
        if "axes" in feature:
            first, *others = (_shares(axis, rows[axis["column"]]) for axis in feature["axes"])
            margins += (first @ weights * others[0]).sum(axis=1) if others else first @ weights
        elif feature["kind"] == "level":
            margins += weights * (rows[feature["column"]] == feature["level"])
        elif "low" in feature:
            margins += weights * rows[feature["column"]].clip(feature["low"], feature["high"])
        elif feature["kind"] != "unseen level":
            margins += weights * (rows[feature["column"]] if "column" in feature else 1)
    np.testing.assert_allclose(model.predict(rows), margins, atol=1e-9)


def _shares(axis, values):
    if axis["kind"] == "levels":
        return 1.0 * (values.to_numpy()[:, None] == np.array(axis["levels"]))
    return np.column_stack([np.interp(values, axis["knots"], unit) for unit in np.eye(len(axis["knots"]))])


def test_a_warm_start_and_events_carry_a_curve_on(tmp_path):
    streamgd.train(wavy(300), "y", curves="all", model=tmp_path / "m")
    before = rmse(streamgd.load(tmp_path / "m").predict(GRID), truth(GRID))
    warm = streamgd.train(wavy(8000, 1), "y", warm_start=tmp_path / "m")
    assert rmse(warm.predict(GRID), truth(GRID)) < before / 2
    model = streamgd.load(tmp_path / "m")
    for row in wavy(3000, 2).to_dict("records"):
        model.learn_one({"x": row["x"], "z": row["z"]}, row["y"] + np.cos(2 * row["x"]))
    assert rmse(model.predict(GRID), truth(GRID) + np.cos(2 * GRID["x"])) < 0.3


def waves(rows, columns, seed, slope=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-3, 3, (rows, columns))).add_prefix("x")
    mean = np.sin(X).sum(axis=1) + slope * np.cos(2 * X["x0"])
    return X, mean + 0.3 * rng.normal(size=rows), mean


@pytest.mark.parametrize(("columns", "rule"), [(3, "newton"), (8, "adaptive")])
def test_events_make_curves_better_and_follow_drift_with_a_memory(columns, rule):
    X, y, mean = waves(2000, columns, 0)
    model = streamgd.train(X.assign(y=y), "y", curves="all")
    before = rmse(model.predict(X), mean)
    model.learn_many(*waves(6000, columns, 1)[:2])
    assert model.summary()["rule"] == rule
    assert rmse(model.predict(X), mean) < 0.8 * before
    model.configure(memory=500)
    X, y, mean = waves(5000, columns, 2, slope=1)
    model.learn_many(X, y)
    assert rmse(model.predict(X), mean) < 0.2


def test_curves_go_from_files_to_events_and_back_as_if_all_were_files(tmp_path):
    first, second, third = (wavy(300, seed) for seed in range(3))
    model = streamgd.train(first, "y", curves="all", model=tmp_path / "files")
    model.learn_many(second[["x", "z"]], second["y"])
    model.save(tmp_path / "events")
    mixed = streamgd.train(third, "y", warm_start=tmp_path / "events")
    files = streamgd.train(pd.concat([second, third]), "y", warm_start=tmp_path / "files")
    np.testing.assert_allclose(mixed.predict(GRID), files.predict(GRID), atol=1e-5)


def test_an_event_keeps_the_part_of_a_surface_that_has_had_no_rows():
    rng = np.random.default_rng(0)
    a = rng.integers(0, 6, 2000)
    b = np.clip(a + rng.integers(-1, 2, 2000), 0, 5)
    frame = pd.DataFrame({"a": a, "b": b, "y": a * b + 0.1 * rng.normal(size=2000)})
    model = streamgd.train(frame, "y", curves="all", interact="a:b")
    before = model.predict_one({"a": 0, "b": 5})
    model.learn_one({"a": 2, "b": 2}, 4)
    assert model.predict_one({"a": 0, "b": 5}) == pytest.approx(before, abs=0.01)


def test_text_cannot_have_a_curve():
    with pytest.raises(streamgd.UsageError, match="takes numbers and times, but 'g' is text"):
        streamgd.train(mixed(100)[0], "y", curves="g")


def test_the_inverse_root_squares_to_the_inverse():
    X = np.random.default_rng(0).normal(size=(200, 101))
    root = inverse_root(X.T @ X)
    np.testing.assert_allclose(root.T @ root, np.linalg.inv(X.T @ X), atol=1e-12)


def test_the_summary_says_when_curves_would_gain_much():
    frame = wavy()
    model = streamgd.train(frame, "y")
    [hint] = model.summary()["notes"]
    assert hint.startswith("Curves in 'x' would lower the loss")
    gain = 1 - streamgd.train(frame, "y", curves="all").summary()["training_loss"] / model.summary()["training_loss"]
    assert int(hint.split("about ")[1].split("%")[0]) / 100 == pytest.approx(gain, abs=0.12)


@pytest.mark.parametrize("options", [{}, {"l2": 5}, {"solver": "bgd", "learning_rate": 0.01, "epochs": 2}])
def test_the_summary_says_nothing_of_curves_for_a_line(options):
    frame = wavy()
    frame["y"] += 3 * frame["x"] - np.sin(2 * frame["x"])
    assert not [note for note in streamgd.train(frame, "y", **options).summary()["notes"] if "Curves" in note]


def test_the_band_covers_the_true_curve_and_is_no_wider_than_it_must_be():
    fitted = streamgd.train(wavy(), "y", curves="all")._state.fitted()
    report = Report(fitted)
    listed = report.list_features()
    [curve] = [effect for effect in effects(listed.features) if effect.name == "x"]
    [found], shares, errors = curve.values(listed.place_by_name(), report.inference.errors)
    expected = np.sin(2 * np.array(curve.smooth["axes"][0]["knots"]))
    assert 0.5 < rmse((found - expected + shares @ expected) / errors, 0) < 1.5


@pytest.mark.parametrize("target", ["y", "label"])
def test_show_lists_terms_and_plot_draws_them(cli, target):
    frame = mixed(1500)[0].assign(at=pd.date_range("2024-01-01", periods=1500, freq="h"), on=lambda f: f["d"] > 0)
    frame.assign(label=pd.qcut(frame["y"], 3).astype(str), b=frame["b"].mask(frame["a"] > 1.5)).to_csv("a.csv")
    options = "--curves all --interact a:b,g:c,g:h --features at,on" if target == "y" else "--curves a --features g"
    assert cli(f"train a.csv --target {target} --model m {options}")[0] == 0
    shown = cli("show m")[1]
    terms, _, coefficients = shown.partition("Importance is")
    assert "degrees of freedom" in terms and "g=" in coefficients
    assert len(terms.splitlines()) < 32
    assert cli("plot m --output m.svg")[0] == cli("show m --all")[0] == 0
    assert Path("m.svg").read_text("utf-8").count('id="axes_') >= (12 if target == "y" else 2)


def test_the_estimators_take_curves_and_learn_on():
    frame, expected = mixed(3000)
    X, y = frame.drop(columns="y"), frame["y"]
    assert rmse(StreamRegressor(curves="all", interact="auto").fit(X, y).predict(X), expected) < 0.1
    ring = X["a"] ** 2 + X["b"] ** 2 + y / 3 > 2
    model = StreamClassifier(curves=["x0", "x1"])
    for rows in (slice(1000), slice(1000, None)):
        model.partial_fit(X[["a", "b"]].to_numpy()[rows], ring[rows], classes=[False, True])
    assert model.score(X[["a", "b"]].to_numpy(), ring) > 0.9
    assert model.coef_.shape == (1, 2)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "logistic"])
@pytest.mark.parametrize("seed", range(3))
def test_a_curve_stays_sane_in_a_long_tail(loss, seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(6, 1.8, 40_000)
    odds = 0.1 * (x / 400) ** 0.2
    draws = {
        "poisson": rng.poisson(odds),
        "gamma": rng.gamma(1, odds),
        "logistic": rng.random(len(x)) * (1 + odds) < odds,
    }
    model = streamgd.train({"x": x[:20_000], "y": draws[loss][:20_000]}, "y", loss=loss, curves="all")
    assert np.abs(model.margins({"x": x}).ravel() - np.log(odds)).max() < np.log(4)


def test_beyond_the_data_a_curve_is_flat_and_its_rows_are_counted(cli):
    frame = wavy(2000).assign(y=lambda f: f["y"] + f["x"])
    frame.to_csv("rows.csv", index=False)
    far = pd.DataFrame({"x": [frame["x"].max(), 50.0, frame["x"].min(), -1e9, 0.0], "z": 0.0})
    far.to_csv("far.csv", index=False)
    model = streamgd.train("rows.csv", "y", curves="all", model="m.sgd")
    found = model.predict(far)
    assert found[[1, 3]] == pytest.approx(found[[0, 2]])
    assert [model.predict_one(row) for row in far.to_dict("records")] == pytest.approx(found)
    assert "beyond the range of its curve: 2." in cli("predict m.sgd far.csv")[2]
