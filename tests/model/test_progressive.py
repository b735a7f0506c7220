"""The loss of events before they were learned."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

import streamgd

RNG = np.random.default_rng(0)
X = RNG.normal(size=2000)
NOISY = X + RNG.normal(size=len(X))
COUNTS = RNG.poisson(np.exp(X))


def entropy(labels):
    shares = np.bincount(labels) / len(labels)
    return -shares @ np.log(shares)


@pytest.mark.parametrize("rule", ["newton", "adaptive"])
def test_it_is_the_weighted_loss_of_predictions_made_before_learning(rule):
    model, errors, constants, weights = streamgd.Model(rule=rule), [], [], 1.0 + np.arange(len(X)) % 3
    for n, (x, y) in enumerate(zip(X, NOISY, strict=True)):
        row = {"x": x, "shop": f"s{n // 100}"}
        errors.append((model.predict_one(row) - y) ** 2)
        constants.append((np.average(NOISY[:n], weights=weights[:n]) - y) ** 2 if n else 0)
        model.learn_one(row, y, weights[n])
        if n == 1000:
            model = pickle.loads(pickle.dumps(model))
    about = model.describe()
    unscored = int(about["history"]["progressive"][0][0]) - 8  # the first point has eight rows
    assert unscored <= 32
    assert about["progressive_loss"] == pytest.approx(np.average(errors[unscored:], weights=weights[unscored:]))
    assert about["progressive_baseline"] == pytest.approx(np.average(constants, weights=weights), rel=0.02)
    assert about["history"]["constant"][-1][0] == len(X)


@pytest.mark.parametrize(
    ("options", "y", "best"),
    [
        ({"loss": "logistic"}, NOISY > 2, entropy(NOISY > 2)),
        ({"loss": "logistic", "positive": "a"}, np.where(NOISY > 2, "a", "b"), entropy(NOISY > 2)),
        ({"loss": "hinge"}, NOISY > 0.5, 2 * np.mean(NOISY > 0.5)),
        ({}, np.array([*"abc"])[np.digitize(NOISY, [0, 1])], entropy(np.digitize(NOISY, [0, 1]))),
        ({"loss": "poisson"}, COUNTS, mean_poisson_deviance(COUNTS, np.full(len(X), COUNTS.mean())) / 2),
        (
            {"loss": "quantile", "quantile": 0.9},
            100 + NOISY,
            mean_pinball_loss(NOISY, np.full(len(X), np.quantile(NOISY, 0.9)), alpha=0.9),
        ),
    ],
)
def test_the_constant_is_about_the_best_one(options, y, best):
    model = streamgd.Model(**options)
    for x, target in zip(X.tolist(), y.tolist(), strict=True):
        model.learn_one({"x": x}, target)
    about = model.summary()
    assert about["progressive_loss"] < about["progressive_baseline"] == pytest.approx(best, rel=0.05)


def test_it_is_shown_and_drawn(cli):
    model = streamgd.Model()
    for x, y in zip(X, NOISY, strict=True):
        model.learn_one({"x": x}, y)
    model.save("m")
    assert f"{model.summary()['progressive_loss']:.6g} progressive" in cli("show m")[1]
    assert cli("plot m --output m.svg")[0] == 0
    assert "a constant, on the same events" in Path("m.svg").read_text("utf-8")
