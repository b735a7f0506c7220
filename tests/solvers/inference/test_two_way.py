"""Errors that are clustered by two columns, beside statsmodels and NumPy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.sandwich_covariance import cov_cluster, cov_cluster_2groups

import streamgd


def panel(rows=3000, firms=40, years=25, seed=0):
    """Both x and the noise have a part for the firm and one for the year."""
    rng = np.random.default_rng(seed)
    firm, year = rng.integers(0, firms, rows), rng.integers(0, years, rows)
    x, noise = rng.normal(size=(2, firms))[:, firm] + rng.normal(size=(2, years))[:, year] + rng.normal(size=(2, rows))
    z, w = rng.normal(size=rows), rng.uniform(0.5, 3, rows)
    return pd.DataFrame({"firm": firm, "year": year, "x": x, "z": z, "w": w, "y": x + noise * (1 + z)})


def two_way(fit, frame, parameters):
    """Return statsmodels' covariance, with fixest's correction."""
    rows, fewest = len(frame), frame[["firm", "year"]].nunique().min()
    covariance = cov_cluster_2groups(fit, frame["firm"].to_numpy(), frame["year"].to_numpy(), use_correction=False)[0]
    return covariance * fewest / (fewest - 1) * (rows - 1) / (rows - parameters)


def test_the_command_takes_two_columns_in_either_spelling(cli):
    frame = panel()
    frame.drop(columns="w").to_csv("a.csv", index=False)
    fit = sm.OLS(frame["y"], sm.add_constant(frame[["x", "z"]])).fit()
    expected = two_way(fit, frame, 3)
    for spelling in ("--cluster-by firm,year", "--cluster-by firm --cluster-by year"):
        assert cli(f"train a.csv --target y --model m {spelling}")[0] == 0
        model = streamgd.load("m")
        np.testing.assert_allclose(pd.DataFrame(model.covariance()), expected, rtol=1e-6)
    found = model.describe()
    assert (found["cluster_by"], found["clusters"], found["clipped"]) == (["firm", "year"], [40, 25], False)
    assert np.ptp(found["intervals"]["x"]) / 2 == pytest.approx(2.0639 * expected[1, 1] ** 0.5, rel=1e-4)  # t(24)
    assert "clustered by firm (40 clusters) and year (25 clusters)" in cli("show m")[1]


def test_absorbed_columns_that_are_clusters_take_no_degrees_of_freedom():
    frame = panel()
    X = pd.get_dummies(frame[["x", "firm", "year"]], columns=["firm", "year"], drop_first=True).astype(float)
    fit = sm.WLS(frame["y"], sm.add_constant(X), frame["w"]).fit()
    model = streamgd.train(frame, "y", features="x", absorb="firm,year", weight="w", cluster_by="firm,year")
    assert model.covariance()["x"]["x"] == pytest.approx(two_way(fit, frame, 2)[1, 1], rel=1e-6)


def test_a_column_that_is_nested_in_the_other_adds_nothing_to_rows_from_a_stream():
    frame = panel().assign(sector=lambda f: f["firm"] // 4)
    parts = (frame[start : start + 500] for start in range(0, len(frame), 500))
    model = streamgd.train(parts, "y", features="x", cluster_by=["firm", "sector"])
    expected = cov_cluster(sm.OLS(frame["y"], sm.add_constant(frame["x"])).fit(), frame["sector"].to_numpy())
    np.testing.assert_allclose(pd.DataFrame(model.covariance()), expected, rtol=1e-6)


def test_negative_eigenvalues_are_removed_whatever_the_units():
    frame = panel()
    X = pd.get_dummies(frame[["x", "year"]], columns=["year"], drop_first=True).astype(float)
    unclipped = two_way(sm.OLS(frame["y"], sm.add_constant(X)).fit(), frame, 26)
    assert np.diag(unclipped).min() < 0
    options = {"features": "x,year", "categorical": "year", "cluster_by": "firm,year"}
    model, in_cents = (streamgd.train(frame.assign(x=frame["x"] * unit), "y", **options) for unit in (1, 100))
    assert model.describe()["clipped"]
    assert np.linalg.eigvalsh(pd.DataFrame(model.covariance())).min() > -1e-12
    assert 1 <= model.covariance()["x"]["x"] / unclipped[1, 1] < 1.05
    assert in_cents.covariance()["x"]["x"] * 100**2 == pytest.approx(model.covariance()["x"]["x"])


def test_a_sketch_of_too_many_pairs_is_within_its_bound(limits):
    frame = panel(20_000, firms=200, years=100).assign(y=np.random.default_rng(1).standard_t(2, 20_000))
    frame["kind"] = np.where(np.arange(20_000) % 1000, "common", "rare")
    options = {"features": "z,kind", "cluster_by": "firm,year"}
    exact = np.diag(pd.DataFrame(streamgd.train(frame, "y", **options).covariance())).tolist()
    limits(cluster_pairs=2048)
    sketched = np.diag(pd.DataFrame(streamgd.train(frame, "y", **options).covariance())).tolist()
    assert sketched != exact
    assert sketched == pytest.approx(exact, rel=3 * (2 / 2048) ** 0.5)


def test_three_columns_are_refused_and_one_cluster_gives_no_errors():
    with pytest.raises(streamgd.UsageError, match="one or two columns, not 3"):
        streamgd.train(panel(), "y", cluster_by="firm,year,z")
    model = streamgd.train(panel(years=1), "y", features="x", cluster_by="firm,year")
    assert "one cluster" in model.describe()["why_no_errors"]
