"""The River and scikit-learn adapters, under those libraries' own suites."""

import doctest

import numpy as np
import polars as pl
import pytest
from river import checks, datasets, ensemble, evaluate, linear_model, metrics, model_selection, optim, preprocessing
from samples import FEATURES, design, houses
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamgd
import streamgd.sklearn
from streamgd.river import SGDClassifier, SGDRegressor
from streamgd.sklearn import StreamClassifier, StreamRegressor


@pytest.mark.parametrize("model", [SGDRegressor(), SGDClassifier(), SGDClassifier(loss="logistic")], ids=str)
def test_rivers_suite(model):
    assert not model._unit_test_skips()
    checks.check_estimator(model)


def test_the_examples_in_the_docstrings():
    assert doctest.testmod(streamgd.river) == (0, 6)


@parametrize_with_checks([StreamRegressor(), StreamClassifier()])
def test_scikit_learns_suite(estimator, check):
    check(estimator)


def test_the_plain_rule_reproduces_rivers_linear_regression():
    rng = np.random.default_rng(0)
    theirs = linear_model.LinearRegression(optim.SGD(0.02), intercept_lr=0.02)
    ours = SGDRegressor(rule="plain", learning_rate=0.02, standardize=False)
    for _ in range(300):
        x, y, w = {key: rng.normal() for key in "abcd" if rng.random() < 0.7}, rng.normal(), rng.uniform(0.5, 2)
        assert ours.predict_one(x) == pytest.approx(theirs.predict_one(x), abs=1e-12)
        for model in (ours, theirs):
            model.learn_one(x, y, w)
    assert ours.weights == pytest.approx(theirs.weights)


@pytest.mark.parametrize(
    ("data", "metric", "ours", "theirs"),
    [
        (datasets.TrumpApproval(), metrics.MAE, SGDRegressor, linear_model.LinearRegression),
        (datasets.Phishing(), metrics.LogLoss, SGDClassifier, linear_model.LogisticRegression),
        (datasets.ImageSegments(), metrics.CrossEntropy, SGDClassifier, linear_model.SoftmaxRegression),
    ],
    ids=["regression", "two classes", "seven classes"],
)
def test_raw_streams_do_as_well_as_river_with_a_scaler(data, metric, ours, theirs):
    rival = evaluate.progressive_val_score(data, preprocessing.StandardScaler() | theirs(), metric())
    assert evaluate.progressive_val_score(data, ours(), metric()).get() < rival.get()


def test_in_ensembles_pipelines_and_model_selection():
    bagging = ensemble.BaggingClassifier(preprocessing.MinMaxScaler() | SGDClassifier(), n_models=2, seed=1)
    assert evaluate.progressive_val_score(datasets.Phishing(), bagging, metrics.Accuracy()).get() > 0.87
    selector = model_selection.GreedyRegressor([SGDRegressor(l2=1e3), SGDRegressor()])
    evaluate.progressive_val_score(datasets.TrumpApproval(), selector, metrics.MAE())
    assert selector.best_model.l2 is None


def test_the_schedule_and_the_step_can_be_set():
    model = SGDRegressor(rule="plain", standardize=False, fit_intercept=False)
    model.learn_one({"x": 1.0}, 0.0)
    model.step, model.t0 = 950, 100
    model.learn_one({"x": 1.0}, 1.0)
    assert (model.step, model.weights["x"], model.clone().t0) == (951, pytest.approx(0.2), 100)


def test_a_loaded_model_explains_itself_and_takes_any_frame(frame, tmp_path):
    trained = streamgd.train(frame, "price", features=FEATURES, model=tmp_path / "m")
    model, x = SGDRegressor.load(tmp_path / "m", memory=1000), {"size": 900, "age": None, "town": "Rye"}
    terms = {line.rsplit(None, 3)[0].strip(): line.split()[-1] for line in model.debug_one(x).splitlines()[1:]}
    assert terms.keys() == {"intercept", "size", "age", "age is missing", "town is new"}
    assert sum(map(float, terms.values())) == pytest.approx(model.predict_one(x))
    np.testing.assert_allclose(model.predict_many(pl.from_pandas(frame)).to_numpy(), trained.predict(frame))
    with pytest.raises(streamgd.UsageError, match=r"SGDRegressor\.load"):
        SGDClassifier.load(tmp_path / "m")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: X])
def test_coefficients_agree_with_scikit_learn(frame, monkeypatch, form):
    monkeypatch.setattr(streamgd.sklearn, "_DENSE_CELLS", 1000)
    X = design(frame, standardized=True)
    pairs = [
        (StreamRegressor(), LinearRegression(), "price"),
        (StreamClassifier(), LogisticRegression(C=np.inf, tol=1e-9), "sold"),
    ]
    for ours, theirs, target in pairs:
        ours.fit(form(X), frame[target], frame["cost"])
        theirs.fit(X, frame[target], frame["cost"])
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
        np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)


def test_a_saved_classifier_has_its_target_and_labels(frame, tmp_path):
    X, y = frame[FEATURES], frame["style"]
    estimator = StreamClassifier(fit_intercept=np.True_).fit(X, y).set_params(l2=0.1).partial_fit(X, y)
    estimator.model_.save(tmp_path / "m")
    model = streamgd.load(tmp_path / "m")
    assert (list(model.predict(frame)), model.options["l2"]) == (list(estimator.predict(X)), 0.1)
    assert model.evaluate(frame)["accuracy"] == pytest.approx(estimator.score(X, y))


def test_raw_frames_pipelines_and_partial_fit():
    frame = houses(3000)
    X, y = frame[FEATURES], frame["style"]
    exact, online = StreamClassifier().fit(X, y), StreamClassifier()
    for start in range(0, 3000, 500):
        online.partial_fit(X[start : start + 500], y[start : start + 500], classes=y.unique())
    assert exact.coef_names_ == online.coef_names_ == ["size", "age", "town=Bath", "town=Hull", "town=York"]
    assert np.abs(online.predict_proba(X) - exact.predict_proba(X)).mean() < 0.04
    search = GridSearchCV(make_pipeline(PolynomialFeatures(2), StreamRegressor()), {"streamregressor__l2": [100, 0]})
    assert search.fit(X[["size"]], X["size"] ** 2).best_params_ == {"streamregressor__l2": 0}
