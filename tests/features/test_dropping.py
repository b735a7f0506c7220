import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import streamgd
from streamgd.sklearn import StreamRegressor


@pytest.fixture
def gaps():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "town": rng.choice(["Bath", "York"], 300), "w": 1.0})
    frame["y"] = 2 * frame["x"] + (frame["town"] == "York") + rng.normal(size=300)
    frame.loc[::5, "x"], frame.loc[::7, "town"], frame.loc[1, "w"] = np.nan, None, np.nan
    return frame


def test_rows_that_lack_a_value_are_left_out_and_counted(gaps, tmp_path, small_blocks):
    gaps.to_csv(tmp_path / "gaps.csv", index=False)
    model = streamgd.train(tmp_path / "gaps.csv", "y", weight="w", drop_missing=True, errors="classical")
    expected, about = smf.ols("y ~ x + town", gaps.dropna()).fit(), model.describe()
    assert about["coefficients"]["x"] == pytest.approx(expected.params["x"])
    assert about["standard_errors"]["x"] == pytest.approx(expected.bse["x"])
    assert (about["rows"], about["rows_filled"]) == (expected.nobs, 0)
    assert about["rows_skipped"] == {"with a missing value": 300 - expected.nobs}
    assert np.isfinite(model.predict(gaps)).all()
    assert model.evaluate(gaps.assign(w=1.0))["rows"] == 300


def test_a_model_that_drops_rows_goes_on_dropping_them(gaps):
    gaps = gaps.drop(columns="w")
    expected = smf.ols("y ~ x + town", gaps).fit()
    first = streamgd.train(gaps[:100], "y", drop_missing=True, l2=0)
    warm = streamgd.train(gaps[100:], "y", warm_start=first)
    for row in gaps[100:200].to_dict("records"):
        first.learn_one({"x": row["x"], "town": row["town"]}, row["y"])
    first.learn_many(gaps[["x", "town"]][200:], gaps["y"][200:])
    estimator = StreamRegressor(drop_missing=True, l2=0).partial_fit(gaps[["x", "town"]], gaps["y"])
    for model in (warm, first, estimator.model_):
        assert model.summary()["rows"] == expected.nobs
        assert model.coefficients["x"] == pytest.approx(expected.params["x"], rel=1e-3)
    assert first.summary()["rows_skipped"] == {"with a missing value": 300 - expected.nobs}


def test_the_summary_counts_the_rows_whose_numbers_were_filled_in(gaps, cli, small_blocks):
    gaps.to_csv("gaps.csv", index=False)
    assert "300 used (61 with a number filled in)" in str(cli("train gaps.csv --target y --model m.sgd"))
    assert streamgd.train(gaps, "y", warm_start="m.sgd").summary()["rows_filled"] == 122
    about = streamgd.train(gaps.assign(w=np.nan), "y", features=["x", "w"], holdout=0.3).summary()
    assert about["rows_filled"] == about["rows"] < 300
