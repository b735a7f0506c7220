"""The default is the classical fit where that is good, and otherwise the posterior under a prior from the data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special
from sklearn import linear_model, metrics

import streamgd
from streamgd.sklearn import StreamClassifier


def numbers(rows, columns, seed=0, spread=0.2):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    frame = pd.DataFrame((X - X.mean(axis=0)) / X.std(axis=0)).add_prefix("x")
    return frame.assign(y=frame @ rng.normal(0, spread, columns) + rng.normal(size=rows))


def test_a_thin_table_gets_the_ridge_that_makes_it_most_probable():
    frame = numbers(120, 60)
    X, y = frame.drop(columns="y"), frame["y"]
    model = streamgd.train(frame, "y")
    expected = linear_model.BayesianRidge(tol=1e-9).fit(X, y)
    found = model.describe()
    np.testing.assert_allclose([*found["coefficients"].values()], expected.coef_, atol=0.01)
    errors = [found["standard_errors"][name] for name in X]
    np.testing.assert_allclose(errors, np.sqrt(np.diag(expected.sigma_)), rtol=0.03)
    assert found["posterior"] == list(X) and not any(found["p_values"][name] for name in X)
    assert found["notes"][0].startswith("Shrunk: 'x0'") and "120 rows are few for 61 coefficients" in found["notes"][0]


@pytest.mark.parametrize(
    ("rows", "columns", "spread", "options"),
    [
        (11, 1, 50.0, {}),
        (500, 10, 0.05, {}),
        (120, 60, 0.2, {"l2": 0}),
        (120, 60, 0.2, {"errors": "classical"}),
    ],
)
def test_the_classical_fit_stays_where_it_is_good_or_asked_for(rows, columns, spread, options):
    frame = numbers(rows, columns, spread=spread)
    found, expected = (
        streamgd.train(frame, "y", **options).describe(),
        sm.OLS(frame.pop("y"), sm.add_constant(frame)).fit(),
    )
    np.testing.assert_allclose([*found["coefficients"].values()], expected.params[1:], atol=1e-10)
    np.testing.assert_allclose([*found["p_values"].values()], expected.pvalues, atol=1e-8)


def test_a_fit_without_residual_is_not_shrunk():
    frame = numbers(12, 10).assign(y=lambda f: f["x0"] - 2 * f["x1"])
    assert [*streamgd.train(frame, "y").coefficients.values()] == pytest.approx([1, -2, *[0] * 8], abs=1e-8)


@pytest.mark.parametrize("other", ["level", "number"])
def test_a_prior_that_misses_the_signal_gives_way_to_the_classical_fit(other):
    rng = np.random.default_rng(0)
    frame, codes, years = numbers(200, 30), rng.integers(15, size=200), rng.normal(0, 5, 200)
    slopes = rng.normal(size=15)[codes]
    frame = frame.assign(year=2000 + years, other=[f"c{code}" for code in codes] if other == "level" else slopes)
    frame["y"] += 0.4 * slopes * years
    default, classical = (streamgd.train(frame, "y", interact="other:year", l2=l2) for l2 in (None, 0))
    np.testing.assert_allclose(default.predict(frame), classical.predict(frame), atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_more_columns_than_rows_all_keep_a_coefficient(seed):
    frame = numbers(530, 100, seed, spread=0).assign(y=lambda rows: rows["x0"] + rows["y"] / 10)
    model = streamgd.train(frame[:30], "y")
    assert all(model.coefficients.values()) and metrics.r2_score(frame["y"][30:], model.predict(frame[30:])) > -0.1


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_a_lone_event_is_not_taken_for_a_lack_of_noise(loss):
    frame = pd.DataFrame({"x": np.arange(30.0), "y": [0] * 29 + [1]})
    model = streamgd.train(frame, "y", loss=loss)
    assert model.summary()["converged"] and model.predict(frame).sum() == pytest.approx(1, abs=1e-3)
    assert "separation" in streamgd.train(frame, "y", loss=loss, l2=0).summary()["notes"][0]


def test_inference_shrinks_only_the_number_that_separates():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"treated": rng.integers(2, size=3000), "exempt": rng.integers(2, size=3000)})
    frame["y"] = (rng.random(3000) < 0.3 + 0.05 * frame["treated"]) & (frame["exempt"] == 0)
    found, rest = streamgd.train(frame, "y", errors="classical").describe(), frame[frame["exempt"] == 0]
    expected = sm.Logit(rest["y"], sm.add_constant(rest["treated"])).fit(disp=False)
    assert found["posterior"] == ["exempt"]
    assert found["p_values"]["treated"] == pytest.approx(expected.pvalues["treated"], rel=0.02)


def test_inference_keeps_a_saturated_table_of_counts():
    frame = pd.DataFrame({"u": list("aaabbb"), "v": list("cdecde"), "y": [120, 45, 300, 80, 90, 15]})
    model = streamgd.train(frame, "y", loss="poisson", interact="u:v", errors="classical")
    np.testing.assert_allclose(model.predict(frame), frame["y"], rtol=1e-6)


def test_counted_rows_give_the_curve_of_the_rows_themselves():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": 18 + rng.gamma(2, 8, 5000).astype(int)})
    rows["y"] = rng.random(5000) < 0.2 + 0.1 * np.sin(rows["age"] / 6)
    groups = rows.value_counts().rename("n").reset_index()
    grouped, plain = streamgd.train(groups, "y", weight="n", curves="age"), streamgd.train(rows, "y", curves="age")
    np.testing.assert_allclose(grouped.margins(groups), plain.margins(groups), atol=1e-3)


def test_a_class_weight_adds_no_rows():
    frame = numbers(60, 20)
    X, y = frame.drop(columns="y"), frame["y"] > 1
    whole, other = (StreamClassifier(class_weight={False: 1, True: w}).fit(X, y).coef_ for w in (20, 20.01))
    np.testing.assert_allclose(whole, other, atol=0.01)


def test_bgd_takes_no_prior():
    frame = numbers(120, 30)
    expected = sm.OLS(frame["y"], sm.add_constant(frame.drop(columns="y"))).fit().fittedvalues
    np.testing.assert_allclose(streamgd.train(frame, "y", solver="bgd").predict(frame), expected, atol=1e-4)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "softmax"])
@pytest.mark.parametrize("seed", range(3))
def test_noise_predicts_no_worse_than_a_constant(loss, seed):
    rng = np.random.default_rng(seed)
    frame = numbers(3200, 20, seed).assign(**{c: [f"{c}{n}" for n in rng.integers(15, size=3200)] for c in "abc"})
    draws = {"squared": rng.normal(size=3200), "logistic": rng.random(3200) < 0.3, "poisson": rng.poisson(1, 3200)}
    frame["y"] = draws.get(loss, rng.choice([*"pqr"], 3200))
    found = streamgd.train(frame[:200], "y", loss=loss).evaluate(frame[200:])
    name = {"squared": "rmse", "poisson": "poisson_loss"}.get(loss, "log_loss")
    assert found[name] < 1.03 * found["baseline"][name]


@pytest.mark.parametrize("sites", [50, 200, 201, 2500])
def test_rare_clicks_lose_nothing_to_a_constant(sites):
    rng, share = np.random.default_rng(0), np.arange(1, sites + 1) ** -1.1
    site = rng.choice(sites, 20_000, p=share / share.sum())
    truth = special.expit(0.4 * rng.normal(size=sites) - 4)[site]
    frame = pd.DataFrame({"site": [f"s{n}" for n in site], "y": rng.random(len(site)) < truth})
    model = streamgd.train(frame, "y")
    own, constant = (
        -(truth * np.log(p) + (1 - truth) * np.log1p(-p)).mean()
        for p in (model.predict_proba(frame)[:, 1], frame["y"].mean())
    )
    assert own < constant


@pytest.mark.parametrize("options", [{}, {"absorb": "i"}, {"errors": "robust"}, {"l2": 0}, {"tol": 1e-4}])
@pytest.mark.parametrize("loss", ["poisson", "logistic"])
def test_separation_by_two_columns_is_named_and_finite(options, loss):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"i": rng.integers(30, size=1500), "a": rng.integers(4, size=1500), "y": rng.poisson(1.5, 1500)}
    )
    frame["b"] = frame["a"] + ((frame["y"] == 0) & (rng.random(1500) < 0.2))
    loss = "poisson" if "absorb" in options else loss
    frame["y"] = frame["y"].clip(0, 1 if loss == "logistic" else None)
    found = streamgd.train(frame, "y", features="a,b", loss=loss, **options).describe()
    assert "separation" in found["notes"][0]
    if "l2" in options:
        assert found["errors"] is None and not found["converged"] and found["coefficients"]["a"] < 40
    else:
        assert 3 < found["coefficients"]["a"] < 10 and found["standard_errors"]["a"] > 0.3 and "a" in found["posterior"]


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_counted_rows_give_the_model_and_errors_of_the_rows_themselves(loss):
    rng = np.random.default_rng(0)
    code = rng.integers(150, size=2500)
    y = rng.poisson(np.exp(rng.normal(-1, 0.5, 150))[code])
    rows = pd.DataFrame(
        {"zip": [f"z{n}" for n in code], "x": rng.integers(2, size=2500), "y": y > 0 if loss == "logistic" else y}
    )
    grouped = rows.value_counts().rename("n").reset_index()
    model, expected = streamgd.train(grouped, "y", loss=loss, weight="n"), streamgd.train(rows, "y", loss=loss)
    np.testing.assert_allclose(model.margins(rows), expected.margins(rows), atol=1e-6)
    assert model.summary()["weight_kind"] == "counts" and model.describe()["errors"] == "robust"
    told = streamgd.train(grouped, "y", loss=loss, weight="n", weight_kind="counts").describe()
    assert told["errors"] == expected.describe()["errors"]
    assert told["standard_errors"]["x"] == pytest.approx(expected.describe()["standard_errors"]["x"], rel=1e-3)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_scale_of_relative_weights_changes_nothing(loss):
    frame = numbers(100, 60, spread=0.5).assign(w=np.resize([1, 2, 3], 100))
    frame["y"] = frame["y"] > 0 if loss == "logistic" else frame["y"]
    expected = streamgd.train(frame, "y", weight="w", weight_kind="relative").margins(frame)
    for scale in (10, 0.37):
        model = streamgd.train(frame.assign(w=scale * frame["w"]), "y", weight="w")
        assert model.summary()["weight_kind"] == "relative"
        np.testing.assert_allclose(model.margins(frame), expected, atol=1e-6)


@pytest.mark.parametrize(("solver", "levels"), [("newton", 600), ("lbfgs", 600), ("auto", 2500)])
@pytest.mark.parametrize("power", [1.5, 2])
def test_a_shrunk_fit_of_a_mean_is_balanced(solver, levels, power):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"zip": [f"z{n}" for n in rng.integers(levels, size=9000)], "y": rng.lognormal(6, 1.5, 9000)})
    frame["w"] = rng.uniform(0.5, 2, 9000)
    model = streamgd.train(frame, "y", power=power, solver=solver, weight="w")
    predicted = model.predict(frame)
    assert frame["w"] @ predicted == pytest.approx(frame["w"] @ frame["y"], rel=1e-3)
    deviance = metrics.mean_tweedie_deviance(frame["y"], predicted, power=power, sample_weight=frame["w"])
    assert model.summary()["training_loss"] == pytest.approx(deviance / 2)


def test_one_factor_gets_the_variance_of_restricted_maximum_likelihood():
    rng = np.random.default_rng(0)
    level = np.repeat(np.arange(300), 4)
    frame = pd.DataFrame(
        {"c": [f"c{n}" for n in level], "y": 0.7 * rng.normal(size=300)[level] + rng.normal(size=1200)}
    )
    means, within = frame.groupby("c")["y"].transform("mean"), frame.groupby("c")["y"].var().mean()
    credibility = 1 - within / (4 * frame.groupby("c")["y"].mean().var())
    expected = frame["y"].mean() + credibility * (means - frame["y"].mean())
    np.testing.assert_allclose(streamgd.train(frame, "y").predict(frame), expected, atol=0.03)


def panel(workers=2400, firms=240, seed=0):
    rng = np.random.default_rng(seed)
    worker = np.repeat(np.arange(workers), 5)
    firm = np.where(rng.random(len(worker)) < 0.2, rng.integers(firms, size=len(worker)), worker % firms)
    effects = rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm]
    x = effects + rng.normal(size=len(worker))
    y = x + effects + rng.normal(size=len(x))
    return pd.DataFrame({"worker": [f"w{n}" for n in worker], "firm": [f"f{n}" for n in firm], "x": x, "y": y})


@pytest.mark.parametrize("options", [{}, {"tol": 1e-10}, {"tol": 1e-3}, {"epochs": 1}])
def test_a_wide_panel_takes_two_reads_however_it_is_to_stop(options):
    frame = panel()
    model, expected = streamgd.train(frame, "y", **options), streamgd.train(frame, "y", absorb="worker,firm")
    assert model.summary()["rows_read"] == 2 * len(frame)
    assert model.coefficients["x"] == pytest.approx(expected.coefficients["x"], abs=0.003)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "huber"])
@pytest.mark.slow
def test_schur_steps_and_the_whole_matrix_agree(loss, limits):
    frame = panel(600)
    frame["y"] = {"logistic": frame["y"] > 0, "poisson": np.floor(np.exp(frame["y"] / 4))}.get(loss, frame["y"])
    expected = streamgd.train(frame, "y", loss=loss).margins(frame)
    limits(matrix_coefficients=100)
    model = streamgd.train(frame, "y", loss=loss)
    assert model.summary()["solver"] == "newton" and model.summary()["converged"]
    assert np.abs(model.margins(frame) - expected).mean() < 0.05 * expected.std()


def test_with_too_many_cells_lbfgs_takes_over(limits):
    frame = panel().assign(x=np.random.default_rng(1).normal(size=12_000))
    expected = streamgd.train(frame, "y").predict(frame)
    limits(schur_cells=1000)
    model = streamgd.train(frame, "y")
    assert model.summary()["solver"] == "lbfgs"
    assert np.abs(model.predict(frame) - expected).mean() < 0.02 * expected.std()


@pytest.mark.parametrize("absorb", ["worker", "worker:firm"])
def test_rows_without_an_absorbed_value_are_skipped_and_counted(absorb):
    frame = panel(300, 10)
    frame.loc[::4, "worker"] = None
    model, expected = (streamgd.train(rows, "y", features="x", absorb=absorb) for rows in (frame, frame.dropna()))
    assert model.coefficients["x"] == pytest.approx(expected.coefficients["x"])
    assert model.summary()["rows_skipped"] == {"without an absorbed value": 375}
    assert model.evaluate(frame)["rows"] == len(frame)


def test_posterior_intervals_are_against_a_chosen_reference():
    frame = panel(60, 5)[["worker", "y"]]
    free = streamgd.train(frame, "y")
    found, covariance = streamgd.train(frame, "y", reference="worker=w0").describe(), free.covariance()
    first, second = "worker=w0", "worker=w1"
    variance = covariance[first][first] + covariance[second][second] - 2 * covariance[first][second]
    assert found["coefficients"][second] == pytest.approx(free.coefficients[second] - free.coefficients[first])
    assert found["standard_errors"][second] == pytest.approx(variance**0.5)
    assert found["reference_levels"] == {"worker": ["w0"]}


def test_events_carry_on_exactly_under_the_prior_of_a_file():
    frame = numbers(140, 40)
    X, y = frame.drop(columns="y"), frame["y"]
    model = streamgd.train(frame[:100], "y")
    slopes, scales = np.array([*model.coefficients.values()]), X[:100].std(ddof=0).to_numpy()
    penalty = (y[:100] - model.predict(X[:100])) @ X[:100] @ slopes / ((slopes * scales) @ (slopes * scales))
    model.learn_many(X[100:], y[100:])
    expected = linear_model.Ridge(penalty).fit(X / scales, y).predict(X / scales)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-4)


def test_a_warm_start_takes_a_model_and_leaves_it_as_it_is():
    frame = numbers(160, 60)
    first = streamgd.train(frame[:80], "y")
    before = first.predict(frame)
    both = streamgd.train(frame[80:], "y", warm_start=first)
    np.testing.assert_allclose(both.predict(frame), streamgd.train(frame, "y").predict(frame), atol=1e-8)
    np.testing.assert_array_equal(first.predict(frame), before)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "gamma"])
def test_the_order_of_thin_rows_changes_nothing(loss):
    rng = np.random.default_rng(0)
    frame = numbers(90, 15, spread=0.5).assign(c=[f"c{n}" for n in rng.integers(25, size=90)])
    mean = np.exp(frame["y"] / 3)
    frame["y"] = {"logistic": mean > 1, "poisson": rng.poisson(mean), "gamma": mean}.get(loss, frame["y"])
    first, second = (streamgd.train(rows, "y", loss=loss) for rows in (frame, frame.sample(frac=1, random_state=0)))
    np.testing.assert_allclose(first.margins(frame), second.margins(frame), atol=1e-6)


def test_a_target_without_any_event_stops_and_says_so():
    found = streamgd.train(numbers(40, 3).assign(y=0), "y", loss="poisson").summary()
    assert not found["converged"] and [note[:25] for note in found["notes"]] == ["Stopped at finite weights"]
