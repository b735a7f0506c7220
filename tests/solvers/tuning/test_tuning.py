"""Cross-validation gives the losses that fitting each fold apart would, and the fit at the best of them."""

import itertools

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, design, houses
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge

import streamgd
from streamgd.engine.folds import deal_folds
from streamgd.options.settings import Settings
from streamgd.sklearn import StreamClassifier, StreamRegressor
from streamgd.training.train import run


def few_matter(rows=200, columns=40, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))).add_prefix("x")
    margin = X["x0"] - X["x1"] + X["x2"]
    targets = {
        "squared": margin + 2 * rng.normal(size=rows),
        "huber": margin + rng.standard_t(2, size=rows),
        "logistic": (margin + rng.logistic(size=rows) > 0) * 1,
        "poisson": rng.poisson(np.exp(margin / 3)),
        "softmax": (np.outer(margin, [1, -1, 0]) + rng.gumbel(size=(rows, 3))).argmax(axis=1),
    }
    return X, targets


def held_out_loss(X, y, weights, count, fit):
    folds, losses = deal_folds([(0, 0, 0, len(X))], 10, 0) % count, np.zeros(len(X))
    for fold in range(count):
        out = folds == fold
        losses[out] = fit(X[~out], y[~out], weights[~out])(X[out], y[out])
    return np.average(losses, weights=weights)


def elastic(l1=0.0, l2=0.0):
    def fit(X, y, weights):
        alpha = (l1 + l2) / 2
        peer = (
            ElasticNet(alpha, l1_ratio=l1 / 2 / alpha, tol=1e-10, max_iter=10**5)
            if l1
            else Ridge(alpha * weights.sum())
        )
        peer.fit(X, y, sample_weight=weights)
        return lambda X, y: (peer.predict(X) - y) ** 2

    return fit


def logistic(l2):
    def fit(X, y, weights):
        peer = LogisticRegression(C=1 / l2 / weights.sum(), tol=1e-10, max_iter=1000).fit(X, y)
        return lambda X, y: -np.log(peer.predict_proba(X)[np.arange(len(y)), y])

    return fit


@pytest.mark.parametrize("names", [["l1"], ["l2"], ["l1", "l2"]])
def test_least_squares_finds_every_folds_loss_in_one_pass(names):
    frame = houses(90).assign(w=np.random.default_rng(0).uniform(0.5, 3, 90))
    options = {"features": FEATURES, "weight": "w"}
    model = streamgd.train(frame, "price", **options, **dict.fromkeys(names, "auto"))
    found, weights = model.summary(), frame["w"].to_numpy()
    assert found["rows_read"] == 90
    X = design(frame, every_level=True)
    for name in ("size", "age"):
        known = frame[name].notna()
        deviations = frame[name] - np.average(frame[name][known], weights=weights[known])
        X[name] = deviations.fillna(0) / np.average(deviations[known] ** 2, weights=weights[known]) ** 0.5
    path = found["cross_validation"]
    best = int(np.argmin(path["loss"]))
    for n in {0, best // 2, best}:
        fit = elastic(**{name: path[name][n] for name in names})
        assert path["loss"][n] == pytest.approx(held_out_loss(X, frame["price"], weights, 10, fit), rel=1e-3)
    chosen = {name: path[name][best] for name in names}
    assert chosen.items() <= found.items()
    assert chosen.items() <= model.options.items()
    np.testing.assert_allclose(
        model.predict(frame), streamgd.train(frame, "price", **options, **chosen).predict(frame), 1e-6
    )


@pytest.mark.parametrize(
    ("rows", "columns", "solver", "folds"), [(80, 120, "auto", 10), (900, 20, "auto", 10), (150, 40, "lbfgs", 5)]
)
def test_a_classifier_finds_the_losses_of_separate_fits(rows, columns, solver, folds):
    X, targets = few_matter(rows, columns)
    y, X = targets["logistic"].to_numpy(), (X - X.mean()) / X.std(ddof=0)
    found = streamgd.train(X.assign(y=y), "y", l2="auto", solver=solver).summary()
    exact = [held_out_loss(X.to_numpy(), y, np.ones(rows), folds, logistic(found["l2"] * f)) for f in (1, 0.2, 5)]
    assert min(found["cross_validation"]["loss"]) == pytest.approx(exact[0], rel=0.01)
    assert exact[0] <= 1.003 * min(exact)


@pytest.mark.parametrize("loss", ["huber", "logistic", "poisson", "softmax"])
def test_other_losses_take_a_few_more_passes_than_one_fit(loss):
    X, targets = few_matter(2200, 30)
    frame = X.assign(y=targets[loss])
    model = streamgd.train(frame[:200], "y", loss=loss, l1="auto")
    once, free = (streamgd.train(frame[:200], "y", loss=loss, l1=l1) for l1 in (model.options["l1"], 0))
    assert model.summary()["converged"]
    assert model.summary()["epochs"] <= once.summary()["epochs"] + 6
    predict = streamgd.Model.predict_proba if model.classifies else streamgd.Model.predict
    np.testing.assert_allclose(predict(model, frame), predict(once, frame), atol=1e-3)
    key = next(key for key in model.evaluate(frame) if key.endswith("loss"))
    assert model.evaluate(frame[200:])[key] < 0.95 * free.evaluate(frame[200:])[key]


def test_a_cluster_stays_in_one_fold_and_is_held_out_whole():
    X, targets = few_matter(60, 40)
    copies = pd.concat([X.assign(y=targets["squared"], person=range(60))] * 8)
    leaking, honest = (
        streamgd.train(copies, "y", features=list(X), l2="auto", **options).summary()
        for options in ({}, {"cluster_by": "person"})
    )
    assert min(leaking["cross_validation"]["loss"]) < 3 < min(honest["cross_validation"]["loss"])
    assert honest["l2"] > 10 * leaking["l2"]
    found = streamgd.train(copies, "y", l2="auto", cluster_by="person", holdout=0.3).summary()
    assert found["rows_held_out"] % 8 == 0 < found["rows_held_out"]
    assert found["holdout_loss"] > 3


@pytest.mark.parametrize("target", ["price", "sold"])
@pytest.mark.slow
def test_only_the_seed_changes_the_folds(tmp_path, small_blocks, target):
    houses(300).to_csv(tmp_path / "a.csv", index=False)
    first, same, other = (
        streamgd.train(tmp_path / "a.csv", target, features=FEATURES, l1="auto", **options).summary()[
            "cross_validation"
        ]
        for options in ({"threads": 1}, {"threads": 3}, {"seed": 1})
    )
    assert first == same != other


@pytest.mark.parametrize(("loss", "most"), [("squared", 2000), ("logistic", 2000), ("squared", 45)])
@pytest.mark.slow
def test_a_stream_and_one_that_outgrows_its_matrix(limits, loss, most):
    limits(matrix_coefficients=most)
    limits(whole_sample_bytes=100)
    X, targets = few_matter(2400)
    frame = X.assign(y=targets[loss], town=[f"t{n % (2 if n < 100 else 9)}" for n in range(2400)])
    model = streamgd.train((frame[n : n + 50] for n in range(0, 400, 50)), "y", loss=loss, l1="auto")
    assert model.summary()["solver"] == ("newton" if most == 2000 else "lbfgs")
    once = streamgd.train(frame[:400], "y", loss=loss, l1=model.options["l1"])
    np.testing.assert_allclose(model.margins(frame), once.margins(frame), atol=0.02)
    assert sum(abs(model.coefficients[name]) < 1e-9 for name in X) > 15


def test_learning_on_keeps_the_chosen_penalty(tmp_path):
    options = {"features": FEATURES, "l2": "auto"}
    first = streamgd.train(houses(100), "price", model=tmp_path / "m", **options)
    later = streamgd.train(houses(100, seed=1), "price", warm_start=tmp_path / "m", **options)
    both = streamgd.train(
        pd.concat([houses(100), houses(100, seed=1)]), "price", **options | {"l2": first.options["l2"]}
    )
    assert later.summary()["l2"] == later.options["l2"] == first.options["l2"]
    assert later.coefficients == pytest.approx(both.coefficients)
    first.learn_one({"size": 1000}, 80)
    with pytest.raises(streamgd.UsageError, match="trained without that penalty"):
        streamgd.train(houses(100, seed=1), "price", warm_start=tmp_path / "m", l1="auto")


@pytest.mark.parametrize("target", ["price", "sold"])
def test_a_stream_that_was_stopped_carries_on_and_chooses(tmp_path, limits, target):
    limits(whole_sample_bytes=100)
    frame, calls = houses(600), itertools.count()

    def stop(_):
        if next(calls) == 3:
            raise KeyboardInterrupt

    settings = Settings.of(target, features=FEATURES, l2="auto", model=tmp_path / "m", checkpoint_every=1)
    with pytest.raises(KeyboardInterrupt):
        run((frame[n : n + 50] for n in range(0, 600, 50)), settings, stop)
    read = streamgd.load(tmp_path / "m.ckpt").summary()["rows_read"]
    model = streamgd.train(frame[read:], target, warm_start=tmp_path / "m.ckpt")
    once = streamgd.train(frame, target, features=FEATURES, l2=model.summary()["l2"])
    np.testing.assert_allclose(model.margins(frame), once.margins(frame), atol=1e-3)


def test_estimators():
    X, targets = few_matter()
    for estimator, y in (
        (StreamRegressor(l1="auto"), targets["squared"]),
        (StreamClassifier(l1="auto"), targets["logistic"]),
    ):
        assert (np.abs(estimator.fit(X, y).coef_) < 1e-9).sum() > 15
        chosen = estimator.model_.options["l1"]
        assert estimator.partial_fit(X, y).model_.options["l1"] == chosen > 0


@pytest.mark.parametrize("options", [{"solver": "sgd"}, {"loss": "quantile"}, {"solver": "bgd"}, {"rule": "adam"}])
def test_only_exact_fits_can_be_compared(frame, options):
    with pytest.raises(streamgd.UsageError, match="give a number"):
        streamgd.train(frame, "price", l1="auto", **options)
    with pytest.raises(streamgd.UsageError, match="give a number"):
        streamgd.Model(l2="auto")


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("name", ["l1", "l2"])
def test_next_to_no_data(solver, name):
    options = {"solver": solver, name: "auto"}
    assert streamgd.train({"x": [1, 1, 1], "y": [2.5, 2.5, 2.5]}, "y", **options).predict({"x": [1]}) == pytest.approx(
        2.5
    )
    assert streamgd.train({"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, "y", **options).summary()[name] > 0
    with pytest.raises(streamgd.DataError, match="too few rows, or clusters"):
        streamgd.train(houses(50).assign(firm=1), "price", cluster_by="firm", **options)


def test_the_command_tells_and_draws_the_choice(cli, frame, tmp_path):
    frame[[*FEATURES, "price"]].to_csv("a.csv", index=False)
    assert "a number from 0, or auto" in cli("train a.csv --target price --model m --l1 best")[2]
    assert "Chosen by cross-validation: --l1 " in cli("train a.csv --target price --model m --l1 auto --l2 auto")[2]
    assert cli("plot m --output m.svg")[0] == 0
    assert "Penalty path" in (tmp_path / "m.svg").read_text("utf-8")


@pytest.mark.parametrize("name", ["l1", "l2"])
def test_the_strongest_penalty_leaves_curves_their_own_smoothing(name):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 300)
    model = streamgd.train({"x": x, "y": 3 * np.cos(x) + rng.normal(size=300)}, "y", curves="all", **{name: "auto"})
    assert 0.8 < model.summary()["cross_validation"]["loss"][0] < 1.4


@pytest.mark.parametrize("name", ["l1", "l2"])
def test_folds_smooth_a_surface_of_more_points_than_they_have_rows(name):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(200, 4)), columns=[*"abcy"]).eval("y = y + 3 * c + cos(a)")
    model = streamgd.train(rows, "y", curves="a,b", interact="a:b", **{name: "auto"})
    assert 0.8 < min(model.summary()["cross_validation"]["loss"]) < 1.4
