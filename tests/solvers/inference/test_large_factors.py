"""Absorbed and shrunk columns, beside fits that have a dummy for each level."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.sparse.linalg import splu

import streamgd


def panel(workers=120, firms=15, years=6, seed=0):
    rng = np.random.default_rng(seed)
    worker, rows = np.repeat(np.arange(workers), years), workers * years
    firm = np.where(rng.random(rows) < 0.3, rng.integers(0, firms, rows), rng.integers(0, firms, workers)[worker])
    effects = 0.4 * (rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm])
    x, shift = effects + rng.normal(size=rows), rng.choice(["day", "night"], rows, p=[0.7, 0.3])
    margin = 0.3 * x + 0.2 * (shift == "night") + effects
    frame = pd.DataFrame({"worker": worker, "firm": firm, "year": 2000 + np.arange(rows) % years, "x": x})
    return frame.assign(
        shift=shift, w=rng.uniform(1, 3, rows), y=margin + rng.normal(size=rows), n=rng.poisson(np.exp(1 + margin))
    )


def with_dummies(frame, absorbed):
    X = sm.add_constant(frame[["x"]].assign(night=frame["shift"] == "night"))
    return X.join(pd.get_dummies(frame[absorbed].astype(str), drop_first=True)).astype(float)


def slopes(found, key):
    return [found[key]["x"], found[key]["shift=night"]]


@pytest.mark.parametrize("absorbed", [["worker"], ["worker", "firm"], ["firm", "worker", "year"]])
def test_least_squares_equals_that_with_dummies(absorbed):
    frame = panel()
    model = streamgd.train(frame, "y", features="x,shift", absorb=absorbed)
    found, expected = model.describe(), sm.OLS(frame["y"], with_dummies(frame, absorbed)).fit()
    assert slopes(found, "coefficients") == pytest.approx(expected.params[["x", "night"]].tolist(), rel=1e-9)
    assert slopes(found, "standard_errors") == pytest.approx(expected.bse[["x", "night"]].tolist())
    assert (found["aic"], found["degrees_of_freedom"]) == pytest.approx((expected.aic, expected.df_resid))
    assert found["rows_read"] == 3 * len(frame)
    np.testing.assert_allclose(model.predict(frame), expected.fittedvalues, atol=1e-7)


def test_nested_effects_and_single_rows_cost_no_degrees_of_freedom():
    frame = panel()
    singles = frame[:30].assign(worker=np.arange(1000, 1030))
    options = {"features": "x,shift", "absorb": "worker,firm", "weight": "w", "cluster_by": "worker"}
    model = streamgd.train(pd.concat([frame, singles]), "y", **options)
    fit = sm.WLS(frame["y"], with_dummies(frame, ["worker", "firm"]), frame["w"])
    raw = fit.fit(cov_type="cluster", cov_kwds={"groups": frame["worker"], "use_correction": False})
    expected = raw.bse[["x", "night"]] * np.sqrt(120 / 119 * 719 / (720 - 2 - 15))
    assert slopes(model.describe(), "standard_errors") == pytest.approx(expected.tolist())
    np.testing.assert_allclose(model.predict(singles), singles["y"])


def test_poisson_equals_that_with_dummies(tmp_path):
    frame = panel().assign(n=lambda f: f["n"] * (f["worker"] >= 5), log_w=lambda f: np.log(f["w"]))
    options = {"features": "x,shift", "absorb": "worker,firm", "loss": "poisson", "offset": "log_w"}
    streamgd.train(frame, "n", **options, model=tmp_path / "model")
    model, told = streamgd.load(tmp_path / "model"), frame[frame["worker"] >= 5]
    fit = sm.GLM(told["n"], with_dummies(told, ["worker", "firm"]), sm.families.Poisson(), offset=told["log_w"])
    found, expected = model.describe(), fit.fit(cov_type="HC0")
    errors = expected.bse[["x", "night"]] * np.sqrt(len(told) / expected.df_resid)
    assert slopes(found, "coefficients") == pytest.approx(expected.params[["x", "night"]].tolist(), rel=1e-7)
    assert slopes(found, "standard_errors") == pytest.approx(errors.tolist(), rel=1e-4)
    np.testing.assert_allclose(model.predict(frame), np.append([0] * 30, expected.fittedvalues), atol=1e-5)
    assert "5 absorbed level(s)" in found["notes"][0]


def with_both_labels(frame, columns):
    while not (kept := np.all([frame.groupby(c)["quit"].transform("nunique") > 1 for c in columns], axis=0)).all():
        frame = frame[kept]
    return frame


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_logistic_equals_that_with_dummies_on_the_levels_that_have_both_labels(positive, tmp_path):
    frame = panel().assign(quit=lambda f: np.where(f["y"] > 0.5, "yes", "no"))
    # Firm 99 has one label once worker 0 is left out, and worker 2 has one once that firm is.
    frame.loc[:17, "quit"] = ["no"] * 6 + ["yes", "yes", "no"] * 2 + ["yes"] + ["no"] * 5
    frame.loc[[0, 6, 12], "firm"] = 99
    frame.loc[1, "x"] = 1e4
    streamgd.train(frame, "quit", features="x,shift", absorb="worker,firm", positive=positive, model=tmp_path / "model")
    model, told = streamgd.load(tmp_path / "model"), with_both_labels(frame, ["worker", "firm"])
    found = model.describe()
    expected = sm.Logit(told["quit"] == positive, with_dummies(told, ["worker", "firm"])).fit(disp=0)
    assert slopes(found, "coefficients") == pytest.approx(expected.params[["x", "night"]].tolist(), rel=1e-9)
    assert slopes(found, "standard_errors") == pytest.approx(expected.bse[["x", "night"]].tolist())
    assert found["degrees_of_freedom"] == expected.df_resid
    levels = 120 + 16 - told["worker"].nunique() - told["firm"].nunique()
    assert found["notes"][0].startswith(f"{levels} absorbed level(s) have only one label")
    assert f"their {len(frame) - len(told)} row(s)" in found["notes"][0]
    certain = frame.drop([1, *told.index])
    assert list(model.predict(certain)) == list(certain["quit"])
    np.testing.assert_allclose(model.predict_proba(certain).max(axis=1), 1, atol=1e-15)


def test_levels_that_each_have_one_label_are_refused():
    with pytest.raises(streamgd.StreamgdError, match="nothing is left to fit"):
        streamgd.train(panel().assign(y=lambda f: f["worker"] % 2), "y", absorb="worker", loss="logistic")


@pytest.mark.parametrize(("power", "within"), [(1.5, 1e-6), (1.99, 0.01), (2, 1e-6)])
def test_tweedie_equals_that_with_dummies(power, within):
    frame = panel(workers=40, firms=5).assign(y=lambda f: np.exp(f["y"]) * ((f["worker"] > 0) | (power == 2)))
    found = streamgd.train(frame, "y", features="x,shift", absorb="worker,firm", power=power).describe()
    told = frame[frame["y"] > 0]
    expected = sm.GLM(told["y"], with_dummies(told, ["worker", "firm"]), sm.families.Tweedie(var_power=power))
    expected = expected.fit(tol=1e-12)
    assert slopes(found, "coefficients") == pytest.approx(expected.params[["x", "night"]].tolist(), rel=1e-5)
    assert slopes(found, "standard_errors") == pytest.approx(expected.bse[["x", "night"]].tolist(), rel=within)


def test_huber_leaves_no_gradient_for_any_dummy():
    frame = panel()
    frame.loc[::25, "y"] += 100
    model = streamgd.train(frame, "y", features="x,shift", absorb="worker,firm", delta=1)
    gradients = np.clip(model.predict(frame) - frame["y"], -1, 1)
    # A fit stops once it could gain under 1e-14 of its loss, which here allows a gradient of up to 2e-4.
    np.testing.assert_allclose(gradients @ with_dummies(frame, ["worker", "firm"]), 0, atol=1e-5)


def test_a_crossing_of_three_columns_is_one_column_of_their_combinations():
    frame = panel().assign(cell=lambda f: f.groupby(["firm", "year", "shift"]).ngroup())
    crossed, single = (streamgd.train(frame, "y", features="x", absorb=name) for name in ("firm:year:shift", "cell"))
    assert crossed.describe()["standard_errors"]["x"] == pytest.approx(single.describe()["standard_errors"]["x"])
    expected, row = single.predict(frame), frame.iloc[0].to_dict()
    np.testing.assert_allclose(crossed.predict(frame), expected)
    assert crossed.predict_one(row) == pytest.approx(expected[0])
    assert f"firm={row['firm']}:year=2000:shift={row['shift']}" in crossed.describe()["coefficients"]


@pytest.mark.parametrize("absorbed", [["team", "worker", "firm"], ["worker", "branch"]])
def test_degrees_of_freedom_are_those_of_the_dummies_rank(absorbed):
    frame = panel().assign(team=lambda f: f["worker"] // 2, branch=lambda f: f["firm"] % 4 + 4 * (f["worker"] // 20))
    found = streamgd.train(frame, "y", features="x,shift", absorb=absorbed).describe()
    assert found["degrees_of_freedom"] == len(frame) - np.linalg.matrix_rank(with_dummies(frame, absorbed))


@pytest.mark.parametrize(("target", "loss"), [("y", "squared"), ("n", "poisson")])
def test_variation_between_levels_changes_no_slope_however_large(target, loss):
    frame, options = panel(), {"features": "x,shift", "absorb": "worker,firm", "loss": loss, "cluster_by": "firm"}
    spread = frame.assign(x=frame["x"] + 1e7 * (np.sin(frame["worker"]) + np.cos(frame["firm"])))
    expected, found = (streamgd.train(own, target, **options).describe() for own in (frame, spread))
    for key in ("coefficients", "standard_errors"):
        assert slopes(found, key) == pytest.approx(slopes(expected, key))


@pytest.mark.parametrize("absorbed", [["worker", "firm"], ["worker", "firm", "year"]])
def test_a_weakly_connected_panel_equals_a_sparse_factorisation(absorbed, limits):
    """Each firm shares its workers with only the next three."""
    limits(conjugate_gradient_steps=60)
    rng, worker = np.random.default_rng(0), np.repeat(np.arange(4000), 4)
    firm = worker // 2 + np.where(np.arange(len(worker)) % 4 == 0, 1, rng.integers(0, 4, len(worker)))
    effect = np.cumsum(rng.normal(size=firm.max() + 1))[firm]
    x, noise = rng.normal(size=(2, len(worker))) + effect
    frame = pd.DataFrame({"worker": worker, "firm": firm, "year": rng.integers(0, 3, len(x)), "x": x, "y": x + noise})
    frame["w"] = np.exp(rng.normal(size=len(x)))
    model = streamgd.train(frame, "y", features="x", absorb=absorbed, weight="w")
    dummies = [sparse.csc_array((np.ones(len(x)), (frame.index, frame[name].factorize()[0]))) for name in absorbed]
    X = sparse.hstack([x[:, None], dummies[0], *(own[:, 1:] for own in dummies[1:])]).tocsc()
    weighted = X.T * frame["w"].to_numpy()
    expected = X @ splu((weighted @ X).tocsc()).solve(weighted @ frame["y"])
    # Conjugate gradients stop at 1e-10 of the target's norm, which is over 10,000.
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-5)
    assert model.describe()["rows_read"] == 3 * len(frame)


def test_what_the_effects_explain_is_aliased():
    frame = panel().assign(born=lambda f: 1950 + f["worker"] % 31, age=lambda f: f["year"] - f["born"])
    frame.loc[::9, "x"] = np.nan
    found = streamgd.train(frame, "y", features="x,born,age", absorb="worker,firm:year").describe()
    X = pd.DataFrame({"x": frame["x"].fillna(frame["x"].mean()), "missing": frame["x"].isna()})
    dummies = pd.get_dummies(frame.assign(cell=100 * frame["year"] + frame["firm"])[["worker", "cell"]].astype(str))
    expected = np.linalg.lstsq(X.join(dummies).astype(float), frame["y"])[0]
    assert [found["coefficients"][name] for name in ("x", "x is missing")] == pytest.approx(expected[:2])
    assert found["standard_errors"]["born"] is found["standard_errors"]["age"] is None


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "softmax"},
        {"quantile": 0.5},
        {"l2": 1},
        {"solver": "sgd"},
        {"curves": "x"},
        {"text": "shift"},
        {"absorb": "y"},
    ],
)
def test_what_cannot_be_absorbed_is_refused(options):
    with pytest.raises(streamgd.StreamgdError, match=r"absorb|two roles"):
        streamgd.train(panel(), "y", **{"absorb": "worker"} | options)


def test_absorbed_effects_do_not_learn_on(tmp_path):
    model = streamgd.train(panel(), "y", features="x", absorb="worker", model=tmp_path / "model")
    with pytest.raises(streamgd.StreamgdError, match="all the rows"):
        streamgd.train(panel(seed=1), "y", warm_start=tmp_path / "model")
    with pytest.raises(streamgd.StreamgdError, match="all the rows"):
        model.learn_one({"x": 1, "worker": "3"}, 2.0)


@pytest.mark.parametrize("options", [{}, {"errors": "robust"}, {"cluster_by": "worker"}])
@pytest.mark.slow
def test_errors_beside_shrunk_columns_do_not_depend_on_the_solver(options, limits):
    frame = panel(workers=600, firms=250).assign(tall=lambda f: np.random.default_rng(0).normal(size=600)[f["worker"]])
    options |= {"features": "x,tall,shift,worker,firm", "categorical": "worker,firm"}
    newton = streamgd.train(frame, "y", **options).describe()
    limits(matrix_coefficients=100)
    schur = streamgd.train(frame, "y", **options).describe()
    lbfgs = streamgd.train(
        frame, "y", solver="lbfgs", **{"errors": None if "cluster_by" in options else "classical"} | options
    ).describe()
    assert newton["standard_errors"].keys() - newton["posterior"] == {
        "intercept",
        "x",
        "tall",
        "shift=day",
        "shift=night",
    }
    for other, within in ((schur, 0.03), (lbfgs, 0.08)):  # L-BFGS finds the variances from the diagonal alone
        assert other["standard_errors"].keys() == newton["standard_errors"].keys() - newton["posterior"]
        for name in ("intercept", "x", "tall", "shift=night"):
            assert other["standard_errors"][name] == pytest.approx(newton["standard_errors"][name], rel=within)


def test_errors_beside_a_shrunk_column_are_those_of_a_mixed_model():
    frame = panel(workers=300).assign(x=lambda f: np.random.default_rng(5).normal(size=300)[f["worker"]])
    found = streamgd.train(frame, "y", features="x,shift,worker", categorical="worker").describe()
    expected = sm.MixedLM(frame["y"], with_dummies(frame, ["year"])[["const", "x", "night"]], frame["worker"]).fit()
    assert slopes(found, "standard_errors") == pytest.approx(expected.bse[["x", "night"]].tolist(), rel=0.03)
