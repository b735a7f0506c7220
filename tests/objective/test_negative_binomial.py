"""The negative binomial loss and its estimate of alpha, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import streamgd

JOB = {"target": "y", "features": "x,zone", "exposure": "years", "loss": "negative-binomial"}


def counts(rows=4000, alpha=0.7, mean=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x, zone, years = rng.normal(size=rows), rng.choice(["a", "a", "b", "c"], rows), rng.uniform(0.2, 1, rows)
    means = mean * years * np.exp(0.4 * x + 0.5 * (zone == "b")) * rng.gamma(1 / alpha, alpha, rows)
    return pd.DataFrame({"x": x, "zone": zone, "years": years, "y": rng.poisson(means)})


def design(frame):
    return sm.add_constant(pd.get_dummies(frame[["x", "zone"]], prefix_sep="=", drop_first=True).astype(float))


def likeliest(frame):
    model = sm.NegativeBinomial(frame["y"], design(frame), exposure=frame["years"])
    return model.fit(model.fit(disp=0, maxiter=200).params, method="newton", disp=0)


def given_alpha(frame, alpha):
    family = sm.families.NegativeBinomial(alpha=alpha)
    return sm.GLM(frame["y"], design(frame), family, exposure=frame["years"]).fit(tol=1e-12)


@pytest.mark.parametrize(("alpha", "mean"), [(0.7, 1), (0.02, 500), (5, 0.3)])
def test_the_fit_is_that_of_maximum_likelihood(alpha, mean):
    frame = counts(alpha=alpha, mean=mean)
    found, expected = streamgd.train(frame, **JOB, errors="classical").describe(), likeliest(frame)
    assert found["alpha"] == pytest.approx(expected.params["alpha"], rel=1e-4)
    assert found["alpha_error"] == pytest.approx(expected.bse["alpha"], rel=0.01)
    assert found["aic"] == pytest.approx(expected.aic)
    as_in_mass = given_alpha(frame, expected.params["alpha"])
    assert found["deviance"] == pytest.approx(as_in_mass.deviance, rel=1e-4)
    assert found["null_deviance"] == pytest.approx(as_in_mass.null_deviance, rel=1e-4)
    for name, value in found["coefficients"].items():
        assert value == pytest.approx(expected.params.get(name, 0), abs=1e-5)
    assert found["standard_errors"]["x"] == pytest.approx(as_in_mass.bse["x"], rel=1e-4)


def test_a_given_alpha_is_kept():
    found, expected = streamgd.train(counts(), **JOB, alpha=2).describe(), given_alpha(counts(), 2)
    assert (found["alpha"], found["coefficients"]["x"]) == (2, pytest.approx(expected.params["x"]))
    assert found["aic"] == pytest.approx(expected.aic)


@pytest.mark.parametrize("options", [{"solver": "lbfgs"}, {"absorb": "zone"}, {"increasing": "x"}, {"cluster_by": "g"}])
def test_other_ways_to_fit_find_the_same(options):
    frame = counts().assign(g=np.arange(4000) // 20)
    found, expected = streamgd.train(frame, **JOB, **options).describe(), likeliest(frame).params
    assert [found["alpha"], found["coefficients"]["x"]] == pytest.approx(expected[["alpha", "x"]].tolist(), rel=1e-3)


def test_a_weight_counts_like_repeated_rows():
    frame = counts().assign(w=[1, 2, 3, 1] * 1000)
    expected = likeliest(frame.loc[frame.index.repeat(frame["w"])].reset_index()).params["alpha"]
    assert streamgd.train(frame, **JOB, weight="w").summary()["alpha"] == pytest.approx(expected, rel=1e-4)


def test_counts_that_vary_too_little_get_the_poisson_fit():
    frame = counts().assign(y=lambda f: np.round(3 * f["years"] * np.exp(f["x"] / 2)))
    found, expected = streamgd.train(frame, **JOB).describe(), streamgd.train(frame, **JOB | {"loss": "poisson"})
    assert found["coefficients"] == pytest.approx(expected.coefficients, abs=1e-6)
    assert "no more than Poisson's" in found["notes"][0]


def test_a_warm_start_estimates_alpha_from_all_rows():
    first, second = counts(alpha=0.3), counts(alpha=1.2, seed=1)
    model = streamgd.train(second, "y", warm_start=streamgd.train(first, **JOB))
    expected = likeliest(pd.concat([first, second], ignore_index=True)).params
    assert [model.summary()["alpha"], model.coefficients["x"]] == pytest.approx(list(expected[["alpha", "x"]]), 0.02)


def test_sgd_and_events_keep_an_estimate(tmp_path):
    frame = counts(20_000)
    streamgd.train(frame, **JOB, solver="sgd", model=tmp_path / "m")
    model, expected = streamgd.load(tmp_path / "m"), likeliest(frame).params
    for row in counts(500, seed=1).to_dict("records"):
        model.learn_one({name: row[name] for name in ("x", "zone", "years")}, row["y"])
    assert [model.summary()["alpha"], model.coefficients["x"]] == pytest.approx(list(expected[["alpha", "x"]]), 0.03)


def test_alpha_is_never_guessed_or_taken_for_a_penalty():
    with pytest.raises(streamgd.UsageError, match="needs alpha"):
        streamgd.Model(loss="negative-binomial")
    with pytest.raises(streamgd.UsageError, match="For a penalty"):
        streamgd.train(counts(), "y", alpha=0.1)
