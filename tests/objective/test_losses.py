"""Each loss against finite differences, and each fit against scikit-learn or statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from samples import FEATURES, design, houses
from scipy import optimize, special
from sklearn import linear_model, metrics, svm

import streamgd
from streamgd.objective.losses import CURVATURE, GRADIENT, LOSSES, MARGIN, row_loss, row_loss_of


@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_matches_finite_differences(name):
    """A new loss is tested by being in the table."""
    parameters = {"huber": [5.0], "tweedie": [1, 1.5, 2], "logistic": [0, 1], "hinge": [0, 1]}
    for parameter in parameters.get(name, [LOSSES[name].default]):
        loss = LOSSES[name](parameter, 3 if name == "softmax" else 1)
        least = loss.least_target()[0] or 0
        for y in {"logistic": [0, 0.3, 1]}.get(name, [0, 1] if loss.classifies else [y for y in (0, 3) if y >= least]):

            def at(shift, loss=loss, y=y):
                out = np.zeros((4, loss.outputs))
                out[MARGIN, 0] = 0.3 + shift
                return row_loss(row_loss_of(loss), y, out), out[GRADIENT, 0], out[CURVATURE, 0]

            (_, gradient, curvature), below, above = at(0), at(-1e-6), at(1e-6)
            curvature *= 1 - curvature if loss.outputs > 1 else 1
            assert gradient == pytest.approx((above[0] - below[0]) / 2e-6, abs=1e-7)
            assert curvature == pytest.approx((above[1] - below[1]) / 2e-6, abs=1e-7)


FAMILIES = {
    "logistic": ("sold", {}, sm.families.Binomial()),
    "poisson": ("visits", {"loss": "poisson"}, sm.families.Poisson()),
    "tweedie": ("visits", {"power": 1.4}, sm.families.Tweedie(var_power=1.4)),
    "gamma": ("cost", {"loss": "tweedie", "power": 2}, sm.families.Gamma(sm.families.links.Log())),
}


def assert_agrees(model, fitted):
    found = model.describe()
    names = ["intercept", *fitted.params.index[1:]]
    weights = found["coefficients"] | {"intercept": found["intercept"]}
    np.testing.assert_allclose([weights[name] for name in names], fitted.params, rtol=1e-4)
    np.testing.assert_allclose([found["standard_errors"][name] for name in names], fitted.bse, rtol=1e-3)
    np.testing.assert_allclose([found["intervals"][name] for name in names], fitted.conf_int(), rtol=3e-3)
    assert found["reference_levels"] == {"town": ["York"]}


@pytest.mark.parametrize("name", FAMILIES)
def test_likelihoods_with_an_offset_agree_with_statsmodels(frame, name):
    target, options, family = FAMILIES[name]
    frame["exposure"] = np.random.default_rng(1).normal(0, 0.3, len(frame))
    model = streamgd.train(frame, target, features=FEATURES, offset="exposure", errors="classical", **options)
    expected = sm.GLM(frame[target], sm.add_constant(design(frame)), family, offset=frame["exposure"]).fit(tol=1e-13)
    assert_agrees(model, expected)
    assert model.summary()["epochs"] <= 8


def test_weighted_least_squares_agrees_with_statsmodels(frame):
    model = streamgd.train(frame, "price", features=FEATURES, weight="cost", errors="analytic")
    X = design(frame)
    known = frame["age"].notna()
    X.loc[~known, "age"] = np.average(frame["age"][known], weights=frame["cost"][known])
    assert_agrees(model, sm.WLS(frame["price"], sm.add_constant(X), frame["cost"]).fit())


@pytest.mark.parametrize(("solver", "tolerance"), [("newton", 1e-5), ("lbfgs", 1e-4), ("bgd", 1e-3), ("sgd", 0.03)])
def test_softmax_agrees_with_scikit_learn(frame, solver, tolerance):
    model = streamgd.train(frame, "style", features=FEATURES, solver=solver, epochs=100 if solver == "sgd" else None)
    X = design(frame, standardized=True)
    expected = linear_model.LogisticRegression(C=np.inf, tol=1e-10, max_iter=5000).fit(X, frame["style"])
    assert model.labels == list(expected.classes_)
    np.testing.assert_allclose(model.predict_proba(frame), expected.predict_proba(X), atol=tolerance)


def test_softmax_errors_agree_with_statsmodels(frame):
    found = streamgd.train(frame, "style", features=FEATURES).describe()
    order = list(frame["style"].value_counts().index)
    expected = sm.MNLogit(frame["style"].map(order.index), sm.add_constant(design(frame))).fit(disp=False)
    for k, label in enumerate(order[1:]):
        assert found["coefficients"][label]["size"] == pytest.approx(expected.params[k]["size"], rel=1e-4)
        assert found["standard_errors"][label]["town=Bath"] == pytest.approx(expected.bse[k]["town=Bath"], rel=1e-3)


@pytest.mark.parametrize("solver", ["newton", "lbfgs", "bgd", "sgd"])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0.5), (2.0, 0), (1.0, 0.3)])
def test_penalties_agree_with_scikit_learn(frame, solver, l1, l2):
    model = streamgd.train(frame, "price", features=FEATURES, solver=solver, l1=l1, l2=l2, epochs=300)
    X = design(frame, standardized=True, every_level=True)
    net = linear_model.ElasticNet((l1 + l2) / 2, l1_ratio=l1 / (l1 + l2), tol=1e-12, max_iter=100_000)
    expected = (net if l1 else linear_model.Ridge(l2 * len(X) / 2)).fit(X, frame["price"])
    np.testing.assert_allclose(model.predict(frame), expected.predict(X), atol=0.6 if solver == "sgd" else 2e-3)
    for name in X.columns[expected.coef_ == 0]:
        assert model.coefficients[name] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_penalised_logistic_agrees_with_scikit_learn(frame, solver):
    model = streamgd.train(frame, "sold", features=FEATURES, solver=solver, l1=0.01, l2=0.03)
    X = design(frame, standardized=True, every_level=True)
    options = {"l1_ratio": 0.25, "solver": "saga", "tol": 1e-9, "max_iter": 5000}
    expected = linear_model.LogisticRegression(C=1 / (0.04 * len(X)), **options).fit(X, frame["sold"])
    np.testing.assert_allclose(model.predict_proba(frame), expected.predict_proba(X), atol=1e-4)


def test_huber_is_the_minimum_of_its_loss_and_ignores_outliers(frame):
    spoiled = frame.assign(price=frame["price"] + 1e4 * (np.arange(len(frame)) % 30 == 0))
    model = streamgd.train(spoiled, "price", features=FEATURES, loss="huber")
    X, delta = sm.add_constant(design(frame, standardized=True)).to_numpy(), model.summary()["delta"]
    best = optimize.minimize(lambda w: special.huber(delta, X @ w - spoiled["price"]).mean(), np.zeros(6)).x
    assert 10 < delta < 20
    np.testing.assert_allclose(model.predict(frame), X @ best, atol=0.02)


@pytest.mark.parametrize("quantile", [None, 0.9])
def test_quantiles_agree_with_statsmodels(frame, quantile):
    model = streamgd.train(frame, "price", features=FEATURES, loss="quantile", quantile=quantile)
    share = quantile or 0.5
    expected = sm.QuantReg(frame["price"], sm.add_constant(design(frame, standardized=True))).fit(share).fittedvalues
    ours, best = (metrics.mean_pinball_loss(frame["price"], p, alpha=share) for p in (model.predict(frame), expected))
    assert model.summary()["solver"] == "sgd"
    assert ours < 1.003 * best


def test_hinge_agrees_with_a_support_vector_machine(frame):
    frame["dear"] = frame["price"] > 85  # for "sold", the best hinge model is a constant
    model = streamgd.train(frame, "dear", features=FEATURES, loss="hinge", l2=0.02)
    X = design(frame, standardized=True, every_level=True)
    expected = svm.SVC(kernel="linear", C=1 / (0.02 * len(X))).fit(X, frame["dear"])
    np.testing.assert_allclose(model.margins(frame)[:, 0], expected.decision_function(X), atol=0.08)


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("size", {"loss": "logistic"}, "third label"),
        ("style", {"loss": "squared"}, "needs a number"),
        ("visits", {"power": 2}, "above 0"),
        ("price", {"loss": "quantile", "solver": "newton"}, "kink"),
        ("price", {"loss": "poison"}, "Did you mean 'poisson'"),
        ("sold", {"positive": "yes"}, "not a label"),
        ("price", {"solver": "newton", "batch_size": 10}, "goes with solver='sgd'"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_the_reason(target, options, words):
    with pytest.raises(streamgd.StreamgdError, match=words):
        streamgd.train(houses(), target, features=["age"], **options)
