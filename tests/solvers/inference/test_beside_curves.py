"""Errors beside a curve are those of a penalised regression, written out in NumPy as mgcv defines them."""

import numpy as np
import pytest
from scipy import special

import streamgd
from streamgd.model.effects import effects
from streamgd.model.report import Report


def confounded(seed, rows=1000):
    """Age decides both the treatment and the outcomes, along a wave."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(-3, 3, rows)
    treated = 1.0 * (rng.random(rows) < special.expit(np.sin(2 * age)))
    mean = 0.5 * treated + np.sin(2 * age)
    return {
        "age": age,
        "treated": treated,
        "clinic": rng.integers(0, 50, rows),
        "mean": mean,
        "y": mean + rng.normal(size=rows),
        "visits": rng.poisson(np.exp(mean) * rng.gamma(2, 0.5, rows)),
    }


@pytest.mark.parametrize("options", [{}, {"errors": "robust"}, {"cluster_by": "clinic"}])
def test_errors_bands_intervals_and_aic_follow_from_the_penalised_curvature(options):
    table = confounded(0)
    model = streamgd.train(table, "y", features="treated", curves="age", l2=0, **options)
    state, found, rows = model._state, model.describe(), len(table["y"])
    report = Report(state.fitted())
    listed = report.list_features()
    [curve] = [effect for effect in effects(listed.features) if effect.name == "age"]
    knots = np.array(curve.smooth["axes"][0]["knots"])
    hats = np.column_stack([np.interp(table["age"], knots, unit) for unit in np.eye(len(knots))])
    X = np.column_stack([np.ones(rows), table["treated"], hats @ knots, hats])

    [(_, precision)] = state.solver.fit.prior(state.encoder.layout()).curves
    penalty = np.pad(precision / 2, (3, 0))  # the loss is the whole squared error
    bread = np.linalg.inv(X.T @ X + penalty)
    residuals = table["y"] - X @ bread @ X.T @ table["y"]
    edf = np.trace(bread @ X.T @ X)
    dispersion = residuals @ residuals / (rows - edf)
    scores, covariance = X * residuals[:, None], dispersion * bread
    if options:
        factor = rows / (rows - edf)
        if "cluster_by" in options:
            scores, factor = np.eye(50)[table["clinic"]].T @ scores, 50 / 49 * (rows - 1) / (rows - edf)
        covariance = bread @ (factor * scores.T @ scores + dispersion * penalty) @ bread

    def errors_of(multiples):
        return np.sqrt(np.diag(multiples @ covariance @ multiples.T))

    assert found["standard_errors"]["treated"] == pytest.approx(covariance[1, 1] ** 0.5, rel=1e-5)
    assert found["parameters"] == pytest.approx(edf, rel=1e-5)
    assert found["aic"] == pytest.approx(rows * (np.log(2 * np.pi * np.mean(residuals**2)) + 1) + 2 * edf)
    _, shares, band = curve.values(listed.place_by_name(), report.inference.errors)
    points = np.column_stack([np.zeros((len(knots), 2)), knots, np.eye(len(knots))])
    assert band == pytest.approx(errors_of(points - shares @ points), rel=1e-4)
    interval = model.predict_interval(table)
    critical_value = special.stdtrit(49 if "cluster_by" in options else rows - edf, 0.975)
    assert interval["upper"] - interval["lower"] == pytest.approx(2 * critical_value * errors_of(X), rel=1e-4)


def test_intervals_cover_the_mean_of_overdispersed_counts():
    covered = []
    for seed in range(15):
        table = confounded(seed)
        model = streamgd.train(table, "visits", loss="poisson", features="treated", curves="age")
        interval = model.predict_interval(table)
        covered.append((interval["lower"] < np.exp(table["mean"])) & (np.exp(table["mean"]) < interval["upper"]))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.035)


def test_sgd_says_why_its_curves_have_no_errors():
    model = streamgd.train(confounded(0), "y", features="treated", curves="age", solver="sgd", errors="robust")
    assert "sgd smooths curves" in model.describe()["why_no_errors"]
