"""Default shrinkage protects rare features however they arrive, and biases no other coefficient."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse, special
from scipy.sparse.linalg import lsqr

import streamgd


def panel(workers=500, firms=220, seed=0):
    """x is higher for better workers and firms, and schooling is constant for each worker."""
    rng = np.random.default_rng(seed)
    worker = np.repeat(np.arange(workers), 10)
    rows = len(worker)
    firm = np.where(rng.random(rows) < 0.15, rng.integers(firms, size=rows), worker % firms)
    effects = rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm]
    frame = pd.DataFrame({"worker": [f"w{n}" for n in worker], "firm": [f"f{n}" for n in firm]})
    frame = frame.assign(x=effects + rng.normal(size=rows), schooling=rng.normal(size=workers)[worker])
    return frame, effects, rng


def within_slope(frame, x, weights):
    """The fixed-effects estimate."""
    root = np.sqrt(weights)
    levels = sparse.csr_array(pd.get_dummies(frame[["worker", "firm"]]).to_numpy(float) * root[:, None])
    within = root * x - levels @ lsqr(levels, root * x, atol=1e-10)[0]
    return within @ (root * frame["y"]) / (within @ within)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_number_that_varies_with_the_levels_gets_its_fixed_effects_slope(solver, weighted):
    frame, effects, rng = panel()
    frame["y"] = frame["x"] + 0.5 * frame["schooling"] + effects + rng.normal(size=len(frame))
    frame["w"] = rng.exponential(size=len(frame)) if weighted else 1.0
    found = streamgd.train(frame, "y", solver=solver, weight="w").coefficients
    assert found["x"] == pytest.approx(within_slope(frame, frame["x"], frame["w"].to_numpy()), abs=0.004)
    assert found["schooling"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_so_does_a_level_of_a_small_column(solver):
    frame, effects, rng = panel()
    treated = frame.pop("x") > 0
    frame = frame.assign(treated=np.where(treated, "on", "off"), y=treated + effects + rng.normal(size=len(frame)))
    found = streamgd.train(frame, "y", solver=solver).coefficients
    expected = within_slope(frame, treated, np.ones(len(frame)))
    assert found["treated=on"] - found["treated=off"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.slow
def test_a_poisson_slope_is_that_of_fixed_effects(solver):
    frame, effects, rng = panel(workers=250, firms=1)
    frame = frame[["worker", "x"]].assign(y=rng.poisson(np.exp(0.3 * (frame["x"] + effects))))
    expected = sm.GLM(frame["y"], pd.get_dummies(frame.drop(columns="y")).astype(float), sm.families.Poisson()).fit()
    found = streamgd.train(frame, "y", loss="poisson", solver=solver).coefficients["x"]
    assert found == pytest.approx(expected.params["x"], abs=expected.bse["x"] / 4)


def test_a_warm_start_keeps_the_slope(tmp_path):
    frame, effects, rng = panel()
    frame["y"] = frame["x"] + effects + rng.normal(size=len(frame))
    streamgd.train(frame[::2], "y", model=tmp_path / "m")
    found = streamgd.train(frame[1::2], "y", warm_start=tmp_path / "m").coefficients["x"]
    assert found == pytest.approx(streamgd.train(frame, "y").coefficients["x"], abs=0.002)


def noise(form, rows, rng):
    hot = np.eye(300)[rng.integers(300, size=rows)]
    match form:
        case "one-hot":
            return pd.DataFrame(hot)
        case "scaled":
            return pd.DataFrame(17 * hot - 0.3)
        case "multi-hot booleans":
            return pd.DataFrame(rng.random((rows, 300)) < 0.02)
        case "yes or no":
            return pd.DataFrame(np.where(rng.random((rows, 250)) < 0.01, "seen", "not seen"))
    return pd.DataFrame(np.char.add("level ", rng.integers(100, size=(rows, 4)).astype(str)))


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("form", ["one-hot", "scaled", "multi-hot booleans", "yes or no", "text columns"])
@pytest.mark.slow
def test_rare_indicators_that_say_nothing_cost_little(form, solver):
    rng = np.random.default_rng(0)
    frame = noise(form, 4000, rng).add_prefix("c").assign(signal=rng.random(4000) < 0.09)
    truth = special.expit(2 * frame["signal"] - 1.5)
    frame["y"] = rng.random(4000) < truth
    model = streamgd.train(frame[:2000], "y", solver=solver)
    best = -np.log(np.where(frame["y"], truth, 1 - truth))[2000:].mean()
    assert model.evaluate(frame[2000:])["log_loss"] < 1.03 * best
    without_noise = special.logit(frame[:2000].groupby("signal")["y"].mean())
    assert model.coefficients["signal"] == pytest.approx(without_noise[True] - without_noise[False], abs=0.1)


def test_indicators_in_bare_numbers_are_shrunk_as_a_text_column_is():
    rng = np.random.default_rng(0)
    level = rng.integers(300, size=1500)
    y = rng.normal(size=300)[level] + rng.normal(size=1500)
    text = pd.DataFrame({"c": [f"c{n}" for n in level]})
    hot = pd.get_dummies(text).astype(float)
    expected = streamgd.train(text.assign(y=y), "y").predict(text)
    np.testing.assert_allclose(streamgd.train(hot.assign(y=y), "y").predict(hot), expected, atol=0.03)


def test_many_indicators_with_rows_enough_stay_exact():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.char.add("level ", rng.integers(80, size=(26_000, 3)).astype(str))).add_prefix("c")
    X = sm.add_constant(pd.get_dummies(frame, drop_first=True).astype(float))
    frame["x"] = X["x"] = rng.normal(size=len(frame))
    frame["y"] = frame["x"] + rng.normal(size=len(frame))
    errors = streamgd.train(frame, "y").describe()["standard_errors"]
    assert errors["x"] == pytest.approx(sm.OLS(frame["y"], X).fit().bse["x"])


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_a_logistic_slope_is_that_of_a_fit_that_knows_the_effects(solver):
    frame, effects, rng = panel(workers=800)
    frame["y"] = rng.random(len(frame)) < special.expit((frame["x"] + effects) / 2 - 1)
    expected = sm.Logit(frame["y"], sm.add_constant(np.column_stack([frame["x"], effects]))).fit(disp=False)
    found = streamgd.train(frame, "y", solver=solver).coefficients["x"]
    assert found == pytest.approx(expected.params["x1"], abs=0.03)
