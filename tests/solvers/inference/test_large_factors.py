"""Absorbed and shrunk columns, beside fits that have a dummy for each level."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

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
    "options", [{"loss": "logistic"}, {"l2": 1}, {"solver": "sgd"}, {"curves": "x"}, {"text": "shift"}, {"absorb": "y"}]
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
