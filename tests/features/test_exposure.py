import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import streamgd
from streamgd.river import SGDRegressor
from streamgd.sklearn import StreamRegressor


def policies(rows=400):
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=rows), rng.uniform(0.1, 2, rows)
    years[::40] = 0
    return pd.DataFrame({"x": x, "years": years, "y": rng.poisson(years * np.exp(0.5 + 0.3 * x))})


def test_the_logarithm_of_an_exposure_is_the_offset_of_a_poisson_fit(tmp_path):
    frame = policies()
    exposed = frame[frame["years"] > 0]
    expected = sm.GLM(
        exposed["y"], sm.add_constant(exposed["x"]), sm.families.Poisson(), exposure=exposed["years"]
    ).fit()
    means = frame["years"] * np.exp(expected.params["const"] + expected.params["x"] * frame["x"])
    streamgd.train(frame, "y", exposure="years").save(tmp_path / "m.sgd")
    model = streamgd.load(tmp_path / "m.sgd")
    about = model.summary()
    assert (about["loss"], about["exposure"], about["rows_skipped"]) == ("poisson", "years", {"with exposure 0": 10})
    np.testing.assert_allclose(model.predict(frame), means, rtol=1e-7)
    np.testing.assert_allclose([model.predict_one(x) for x in frame.to_dict("records")], means, rtol=1e-7)
    estimator = StreamRegressor(exposure="years").fit(frame[["x", "years"]], frame["y"])
    np.testing.assert_allclose(estimator.predict(frame[["x", "years"]]), means, rtol=1e-7)


def test_events_with_an_exposure_are_learned_as_with_its_logarithm():
    frame = policies(100)
    one, many = SGDRegressor(exposure="years"), streamgd.Model(exposure="years")
    logged = streamgd.Model(loss="poisson", offset="log")
    for x, years, y in frame.itertuples(index=False):
        one.learn_one({"x": x, "years": years}, y)
        if years:
            logged.learn_one({"x": x, "log": np.log(years)}, y)
    many.learn_many(frame[["x", "years"]], frame["y"])
    assert one.weights == pytest.approx(logged.coefficients)
    assert many.coefficients == pytest.approx(logged.coefficients)


@pytest.mark.parametrize(
    ("years", "words"), [(-1, "cannot be negative"), (0, "needs some exposure"), (np.nan, "needs")]
)
def test_an_impossible_exposure_is_a_bad_row(years, words):
    frame = policies(100)
    frame.loc[5, ["years", "y"]] = years, 2
    with pytest.raises(streamgd.DataError, match=f"'years' is.*{words}"):
        streamgd.train(frame, "y", exposure="years")
    model = streamgd.train(frame, "y", exposure="years", on_bad_rows="skip")
    assert model.summary()["rows_skipped"] == {"bad": 1, "with exposure 0": 3}
    with pytest.raises(streamgd.DataError, match=words):
        model.learn_one({"x": 1.0, "years": years}, 2)
    if years:
        with pytest.raises(streamgd.DataError, match=words):
            model.predict(frame)


@pytest.mark.parametrize(("options", "words"), [({"loss": "squared"}, "log link"), ({"offset": "x"}, "not both")])
def test_an_exposure_is_refused_where_it_has_no_meaning(options, words):
    with pytest.raises(streamgd.UsageError, match=words):
        streamgd.train(policies(), "y", exposure="years", **options)
