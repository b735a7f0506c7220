"""Newton's fits have all their digits, also beside a level without events, and report their own loss."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special
from sklearn import linear_model, metrics

import streamgd


def small(name, seed):
    rng = np.random.default_rng(seed)
    x, trials = rng.normal(size=25), rng.integers(1, 9, 25)
    return {
        "poisson": (rng.poisson(np.exp(0.5 + x)), {"loss": "poisson"}, sm.families.Poisson()),
        "logistic": (rng.random(25) < special.expit(x), {}, sm.families.Binomial()),
        "proportions": (
            rng.binomial(trials, special.expit(x)) / trials,
            {"loss": "logistic", "weight": "trials"},
            sm.families.Binomial(),
        ),
        "tweedie": (rng.poisson(np.exp(x)) * rng.gamma(2, size=25), {"power": 1.7}, sm.families.Tweedie(var_power=1.7)),
    }[name], pd.DataFrame({"x": x, "trials": trials})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["poisson", "logistic", "proportions", "tweedie"])
def test_small_data_gets_all_digits(name, seed):
    (y, options, family), frame = small(name, seed)
    found = streamgd.train(frame.assign(y=y), "y", features=["x"], errors="classical", **options).describe()
    weights = frame["trials"] if "weight" in options else None
    glm = sm.GLM(y * 1.0, sm.add_constant(frame["x"]), family, var_weights=weights)
    expected = glm.fit(tol=1e-14, tol_criterion="params", maxiter=500)
    assert found["coefficients"]["x"] == pytest.approx(expected.params["x"], rel=1e-9)
    assert found["standard_errors"]["x"] == pytest.approx(expected.bse["x"], rel=1e-6)


def claims(loss):
    """The most common kind has no claims, and exposure differs by kind."""
    rng = np.random.default_rng(0)
    kind = rng.choice(4, 3000, p=[0.4, 0.3, 0.2, 0.1])
    frame = pd.DataFrame({"kind": np.array(list("ABCD"))[kind], "x": rng.normal(size=3000)})
    frame["exposure"] = rng.normal(size=3000) / 2 + np.array([0, 1, 0, -1])[kind] * (loss != "logistic")
    margin = frame["exposure"] + np.array([-99, -1, 0, 1])[kind] + frame["x"] / 4
    y = rng.random(3000) < special.expit(margin) if loss == "logistic" else rng.poisson(np.exp(margin))
    return frame.assign(y=y * 1)


@pytest.mark.parametrize(("loss", "family"), [("poisson", sm.families.Poisson), ("logistic", sm.families.Binomial)])
def test_a_level_without_events_leaves_the_others_their_errors(loss, family):
    frame = claims(loss)
    found = streamgd.train(frame, "y", loss=loss, offset="exposure", errors="classical").describe()
    rest = frame.query("kind != 'A'")
    X = sm.add_constant(pd.get_dummies(rest[["x", "kind"]], prefix_sep="=", drop_first=True).astype(float))
    expected = sm.GLM(rest["y"], X, family(), offset=rest["exposure"]).fit(tol=1e-13)
    slopes = found["coefficients"]
    assert found["posterior"] == [f"kind={kind}" for kind in "ABCD"]
    assert slopes["x"] == pytest.approx(expected.params["x"], abs=expected.bse["x"] / 20)
    assert found["standard_errors"]["x"] == pytest.approx(expected.bse["x"], rel=5e-3)
    for name in ("kind=C", "kind=D"):
        assert slopes[name] - slopes["kind=B"] == pytest.approx(expected.params[name], abs=expected.bse[name] / 20)
    classical = streamgd.train(frame, "y", loss=loss, offset="exposure", l2=0, reference="kind=B").describe()
    assert classical["errors"] is None and "separation" in classical["notes"][0]
    for name in ("x", "kind=C", "kind=D"):
        assert classical["coefficients"][name] == pytest.approx(expected.params[name], rel=1e-6)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("loss", ["poisson", "tweedie", "logistic", "softmax"])
def test_an_unseen_level_predicts_like_an_average_row(loss, solver):
    frame = claims(loss)
    if loss == "softmax":
        frame["y"] = np.array(["none", "one", "more"])[np.minimum(frame["y"], 2)]
    offset = {"ignore": ["exposure"]} if loss == "softmax" else {"offset": "exposure"}
    model = streamgd.train(frame, "y", loss=loss, solver=solver, **offset)
    predict = model.predict_proba if loss in ("logistic", "softmax") else model.predict
    np.testing.assert_allclose(predict(frame.assign(kind="new")).mean(axis=0), predict(frame).mean(axis=0), rtol=0.05)


def test_an_unseen_level_gets_a_slope_that_goes_with_it():
    frame = claims("poisson")
    frame["x"] += 2000
    model = streamgd.train(frame, "y", loss="poisson", offset="exposure", interact=["kind:x"])
    assert 0.5 < model.predict(frame.assign(kind="new")).mean() / frame["y"].mean() < 2


@pytest.mark.parametrize(("noise", "outliers"), [(0, 0), (0, 0.1), (1e-3, 0.1), (1, 0.1), (1, 0)])
def test_huber_agrees_with_statsmodels(noise, outliers):
    rng = np.random.default_rng(0)
    x, z, errors = rng.normal(size=(3, 800))
    y = 1 + 2 * x - 3 * z + noise * errors + 1e4 * (rng.random(800) < outliers)
    model = streamgd.train({"x": x, "z": z, "y": y}, "y", loss="huber")
    expected = sm.RLM(y, sm.add_constant(np.column_stack([x, z]))).fit(conv="coefs").params if noise else [1, 2, -3]
    assert model.summary()["converged"]
    np.testing.assert_allclose([model.intercept, *model.coefficients.values()], expected, atol=1e-6 + 1e-3 * noise)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_the_training_loss_is_that_of_the_model(solver):
    (y, _, _), frame = small("logistic", 0)
    model = streamgd.train(frame.assign(y=y), "y", solver=solver)
    assert model.summary()["training_loss"] == pytest.approx(metrics.log_loss(y, model.predict_proba(frame)), rel=1e-12)


def test_many_classes_stop_when_what_is_left_is_noise():
    rng = np.random.default_rng(0)
    y = rng.integers(200, size=6000)
    X = (rng.normal(size=(200, 10))[y] / 2 + rng.normal(size=(6000, 10))) @ (np.eye(10) + rng.normal(size=(10, 10)) / 4)
    model = streamgd.train(pd.DataFrame(X).add_prefix("x").assign(y=[f"k{n}" for n in y]), "y")
    white = np.linalg.qr(X - X.mean(axis=0))[0] * len(X) ** 0.5
    best = linear_model.LogisticRegression(C=np.inf, tol=1e-5, max_iter=500).fit(white, y)
    assert model.summary()["converged"]
    assert model.summary()["epochs"] < 20
    assert model.summary()["training_loss"] < 1.0005 * metrics.log_loss(y, best.predict_proba(white))


@pytest.mark.parametrize("l2", [None, 0.01])
def test_correlated_numbers_of_many_classes_take_few_passes(l2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9000, 80)) @ (rng.normal(size=(80, 80)) / np.arange(1, 81)[:, None])
    y = (X @ rng.normal(size=(80, 5)) / 8 + rng.gumbel(size=(9000, 5))).argmax(axis=1)
    data = pd.DataFrame(X).add_prefix("x").assign(copy=X[:, 0], one=1.0, y=[f"c{k}" for k in y])
    model, exact = (streamgd.train(data, "y", solver=solver, l2=l2) for solver in ("lbfgs", "newton"))
    assert model.summary()["epochs"] < 40
    np.testing.assert_allclose(model.predict_proba(data), exact.predict_proba(data), atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_rare_indicator_that_lacks_a_class_is_not_thrown_far(seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.random((4000, 30)) < 0.001, rng.normal(size=(4000, 32))])
    y = (X @ rng.normal(size=(62, 5)) / 8 + rng.gumbel(size=(4000, 5))).argmax(axis=1)
    data = pd.DataFrame(X).add_prefix("x").assign(y=[f"c{k}" for k in y])
    model = streamgd.train(data, "y", solver="lbfgs")
    assert model.summary()["converged"] and abs(model.margins(data)).max() < 100


@pytest.mark.parametrize("epochs", range(7, 13))
def test_a_fit_that_is_cut_short_does_not_end_on_a_wild_step(epochs):
    rng = np.random.default_rng(7)
    X = rng.normal(size=(1500, 20))
    y = (15 * X @ rng.normal(size=(20, 5)) + rng.gumbel(size=(1500, 5))).argmax(axis=1)
    data = pd.DataFrame(X).add_prefix("x").assign(y=[f"c{k}" for k in y])
    assert streamgd.train(data, "y", epochs=epochs).evaluate(data)["log_loss"] < 0.1
