"""The River and scikit-learn adapters, under those libraries' own suites."""

import doctest

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import checks, datasets, ensemble, evaluate, linear_model, metrics, model_selection, optim, preprocessing
from samples import FEATURES, design, houses
from scipy import sparse, special
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RANSACRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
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


@pytest.mark.parametrize("form", [lambda X: X, pl.from_pandas, lambda X: pa.table(X.to_dict("list"))])
@pytest.mark.parametrize(("estimator", "target"), [(SGDRegressor, "price"), (SGDClassifier, "style")])
def test_mini_batches_through_a_pipeline(frame, form, estimator, target):
    frame.index += 1000
    X, y = form(frame[["size", "cost"]]), form(frame[[target]])[target]
    pipeline, scaler, alone = preprocessing.StandardScaler() | estimator(), preprocessing.StandardScaler(), estimator()
    pipeline.learn_many(X, y)
    scaler.learn_many(X)
    rows = [scaler.transform_one(x) for x in frame[["size", "cost"]].to_dict("records")]
    for x, label in zip(rows, frame[target], strict=True):
        alone.learn_one(x, label)
    predicted = pipeline.predict_many(X)
    assert type(predicted) is type(y)
    assert list(np.asarray(predicted)) == pytest.approx([alone.predict_one(x) for x in rows])
    if isinstance(X, pd.DataFrame):
        assert predicted.index.equals(X.index)
    if estimator is SGDClassifier:
        probabilities = pipeline.predict_proba_many(X)
        assert type(probabilities) is type(X)
        for label, expected in alone.predict_proba_one(rows[0]).items():
            assert np.asarray(probabilities[label])[0] == pytest.approx(expected)


@pytest.mark.parametrize("loss", [None, "logistic"])
def test_a_batch_is_predicted_as_its_rows_are_before_any_learning(loss):
    model, X = SGDClassifier(loss=loss), pd.DataFrame({"x": [1.0]})
    assert model.predict_proba_many(X).iloc[0].to_dict() == model.predict_proba_one({"x": 1.0})
    assert model.predict_many(pl.from_pandas(X)).to_list() == [model.predict_one({"x": 1.0})]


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
def test_coefficients_agree_with_scikit_learn(frame, limits, form):
    limits(dense_cells=1000)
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


def test_a_random_state_may_be_a_generator(frame):
    X, y = frame[["size"]], 3 * frame["size"] + 1000 * (np.arange(600) % 10 == 0)
    ransac = RANSACRegressor(StreamRegressor(), min_samples=5, residual_threshold=1, random_state=0).fit(X, y)
    assert ransac.estimator_.coef_ == pytest.approx([3])
    states = [np.random.RandomState(seed) for seed in (0, 0, 1)]
    first, same, other = (StreamRegressor(solver="sgd", random_state=state).fit(X, y).coef_ for state in states)
    assert first == same != other


@pytest.mark.parametrize("absent", [[0], [1], [2], [0, 1], [1, 2]])
def test_a_class_of_zero_weight_stays_and_can_be_learned_later(frame, absent):
    X, y = design(frame, standardized=True), frame["style"].to_numpy()
    classes = np.unique(y)
    kept = ~np.isin(y, classes[absent])
    model = StreamClassifier().fit(X, y, kept)
    expected = np.zeros((600, 3))
    present = np.setdiff1d(range(3), absent)
    theirs = LogisticRegression(C=np.inf, tol=1e-9)
    expected[:, present] = theirs.fit(X[kept], y[kept]).predict_proba(X) if len(present) > 1 else 1
    assert list(model.classes_) == list(classes)
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), expected, atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)
    assert list(model.predict(X)) == list(classes[model.predict_proba(X).argmax(axis=1)])
    for _ in range(2):
        np.testing.assert_allclose(special.softmax(model.decision_function(X), 1), model.predict_proba(X), atol=1e-9)
        np.testing.assert_allclose(X @ model.coef_.T + model.intercept_, model.decision_function(X), atol=1e-9)
        model.partial_fit(X, y)
    assert model.predict_proba(X).mean(axis=0) == pytest.approx([np.mean(y == label) for label in classes], abs=0.15)


@pytest.mark.parametrize(("target", "loss"), [("sold", None), ("sold", "hinge"), ("style", None)])
def test_log_probabilities_stay_finite_where_probabilities_underflow(frame, target, loss):
    frame = frame.sort_values(target, ascending=False)  # so the labels arrive in another order than they sort
    X, y = design(frame, standardized=True), frame[target]
    for model in (StreamClassifier(loss).fit(X, y), StreamClassifier(loss).partial_fit(X, y, y.unique())):
        np.testing.assert_allclose(model.predict_log_proba(X), np.log(model.predict_proba(X)), atol=1e-12)
        assert model.predict_proba(1e5 * X).min() == 0
        assert np.isfinite(model.predict_log_proba(1e5 * X)).all()


@pytest.mark.parametrize("bad", [[[1.0, np.inf]], [[1.0]], np.zeros((0, 2))])
def test_a_bad_array_is_refused_after_fit(bad):
    model = StreamRegressor().fit(np.eye(3)[:, :2], [1, 2, 3])
    for call in (model.predict, lambda X: model.partial_fit(X, np.ones(len(X)))):
        with pytest.raises(ValueError):
            call(np.array(bad))


def test_a_classifier_refuses_with_dist():
    with pytest.raises(streamgd.UsageError, match="predict_proba_one"):
        SGDClassifier().predict_one({"x": 1}, with_dist=True)


def test_bagging_may_draw_no_row_of_a_rare_class():
    X, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) == 0
    bagging = BaggingClassifier(StreamClassifier(l2=0.1), n_estimators=20, random_state=0).fit(X, y)
    blind = [model for model, rows in zip(bagging, bagging.estimators_samples_, strict=True) if 0 not in rows]
    assert blind
    assert all((model.predict_proba(X) == [1, 0]).all() and not model.predict(X).any() for model in blind)


@pytest.mark.parametrize(("target", "class_weight"), [("sold", {True: 5}), ("sold", "balanced"), ("style", "balanced")])
def test_class_weights_agree_with_scikit_learn(frame, target, class_weight):
    data = design(frame, standardized=True), frame[target], frame["cost"]
    ours = StreamClassifier(class_weight=class_weight).fit(*data)
    theirs = LogisticRegression(C=np.inf, tol=1e-9, class_weight=class_weight).fit(*data)
    np.testing.assert_allclose(ours.predict_proba(data[0]), theirs.predict_proba(data[0]), atol=1e-4)


def test_class_weights_in_partial_fit(frame):
    X, y, classes = frame[FEATURES], frame["sold"], [False, True]
    by_class = StreamClassifier(class_weight={True: 3}).partial_fit(X, y, classes)
    np.testing.assert_array_equal(by_class.coef_, StreamClassifier().partial_fit(X, y, classes, 1 + 2 * y).coef_)
    with pytest.raises(ValueError, match="compute_class_weight"):
        StreamClassifier(class_weight="balanced").partial_fit(X, y, classes)


@pytest.mark.parametrize(
    "kind", [list, *(pytest.param(kind, marks=pytest.mark.slow) for kind in (np.array, pd.Series, pl.Series))]
)
def test_a_flat_sequence_of_strings_is_documents(kind):
    rng = np.random.default_rng(0)
    y = rng.choice(["good", "poor"], 300)
    texts = [f"a {label} film with {' '.join(f'w{n}' for n in rng.integers(99, size=6))}" for label in y]
    framed = StreamClassifier().fit(pd.DataFrame({"review": texts}), y)
    assert cross_val_score(StreamClassifier(), kind(texts), y, cv=2).min() == 1
    for model in (framed, StreamClassifier().partial_fit(kind(texts), y, ["good", "poor"])):
        assert model.predict(kind(["so poor a plot", "good"])).tolist() == ["poor", "good"]


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("as_table", [lambda frame: frame, pa.table])
def test_a_shuffled_frame_of_dates_is_predicted_as_it_was_learned(method, as_table):
    days = np.random.default_rng(0).permutation(50)
    X = as_table(pd.DataFrame({"day": pd.date_range("2020", periods=50)}).iloc[days])
    np.testing.assert_allclose(getattr(StreamRegressor(), method)(X, days).predict(X), days, atol=1e-3)
