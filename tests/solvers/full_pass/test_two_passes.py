"""On plain numbers, a likelihood's first read is also its first step, and the answer is still the optimum."""

import contextlib

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression

import streamgd
from streamgd.options.settings import Settings
from streamgd.training.train import run

ROWS = 120_000


@pytest.fixture(autouse=True)
def small_sample(limits):
    limits(whole_sample_bytes=2000, sample_head_rows=8000)


def numbers(columns=3, rows=ROWS):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(5, 2, (rows, columns))).add_prefix("x")
    return X, (X - 5) @ rng.normal(size=columns) / (4 * columns**0.5), rng


def saved(frame, folder, groups=30):
    frame.to_parquet(folder / "rows.parquet", row_group_size=len(frame) // groups)
    return folder / "rows.parquet"


def assert_same_fit(model, X, y, family):
    expected = sm.GLM(np.asarray(y, float), sm.add_constant(X), family).fit(tol=1e-12)
    described, errors = model.describe(), expected.bse[X.columns]
    found, found_errors = (pd.Series(described[key])[X.columns] for key in ("coefficients", "standard_errors"))
    np.testing.assert_allclose(found / errors, expected.params[X.columns] / errors, rtol=0, atol=1e-3)
    np.testing.assert_allclose(found_errors.astype(float), errors, rtol=1e-3)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_two_passes_give_the_optimum_and_its_errors(tmp_path, loss):
    X, margin, rng = numbers()
    y = rng.logistic(margin) > 0 if loss == "logistic" else rng.poisson(np.exp(margin))
    model = streamgd.train(saved(X.assign(y=y), tmp_path), "y", loss=loss, errors="classical")
    assert_same_fit(model, X, y, sm.families.Binomial() if loss == "logistic" else sm.families.Poisson())
    assert model.summary()["epochs"] == 2


def test_a_wide_table(tmp_path):
    X, margin, rng = numbers(100, 6000)
    y = rng.logistic(margin) > 0
    assert_same_fit(streamgd.train(saved(X.assign(y=y), tmp_path), "y"), X, y, sm.families.Binomial())


def test_a_rare_indicator_is_not_left_behind(tmp_path):
    X, margin, rng = numbers()
    X["rare"] = (X.index % 2000 == 777).astype(float)
    y = rng.logistic(margin + 2 * X["rare"]) > 0
    assert_same_fit(streamgd.train(saved(X.assign(y=y), tmp_path), "y"), X, y, sm.families.Binomial())


def test_missing_labels_do_not_muddle_the_others(tmp_path):
    X, margin, rng = numbers()
    y = rng.logistic(margin) > 0
    known = X.index % 9000 != 5
    labels = pd.Series(np.where(y, "yes", "no")).where(known)
    model = streamgd.train(saved(X.assign(y=labels), tmp_path), "y")
    assert_same_fit(model, X[known], y[known], sm.families.Binomial())
    assert model.summary()["rows_read"] == 2 * ROWS


def test_a_third_label_that_the_sample_lacks(tmp_path):
    X, margin, rng = numbers(rows=20_000)
    y = np.where(rng.logistic(margin) > 0, "a", "b")
    y[[9_001, 9_002, 13_001, 13_002, 13_004]] = "c"
    model = streamgd.train(saved(X.assign(y=y), tmp_path), "y")
    expected = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(X, y).predict_proba(X[:50])
    np.testing.assert_allclose(model.predict_proba(X[:50]), expected, atol=1e-5)


@pytest.mark.parametrize("surprise", [None, "missing value", "label"])
def test_resuming_gives_the_same_bits(tmp_path, surprise):
    X, margin, rng = numbers(rows=20_000)
    frame = X.assign(y=np.where(rng.logistic(margin) > 0, "a", "b"))
    if surprise:
        frame.loc[[9_001, 9_002, 13_001], "y" if surprise == "label" else "x1"] = "c" if surprise == "label" else None
    data = saved(frame, tmp_path, groups=20)
    settings, batches = Settings.of(target="y", model=tmp_path / "model", checkpoint_every=1), []

    def kill_now_and_then(_):
        batches.append(None)
        if len(batches) % 17 == 0:
            raise SystemExit

    resumed = None
    while resumed is None:
        with contextlib.suppress(SystemExit):
            resumed = streamgd.Model._from_state(run(data, settings, kill_now_and_then))
    np.testing.assert_array_equal(resumed.predict_proba(X[:50]), streamgd.train(data, "y").predict_proba(X[:50]))
