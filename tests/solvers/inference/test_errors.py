"""Errors of each kind, and the measures of a fit, beside statsmodels."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from samples import FEATURES, design, houses, streamgd_command

import streamgd

LOG = sm.families.links.Log()
FAMILIES = {
    "squared": ("price", sm.families.Gaussian()),
    "logistic": ("sold", sm.families.Binomial()),
    "poisson": ("visits", sm.families.Poisson()),
    "gamma": ("cost", sm.families.Gamma(LOG)),
}


def table(rows=900):
    rng = np.random.default_rng(1)
    return houses(rows).assign(
        street=[f"s{n}" for n in rng.integers(0, 60, rows)],
        w=rng.integers(1, 5, rows) * 1.0,
        log_years=rng.normal(0, 0.3, rows),
    )


def glm(frame, loss, **options):
    target, family = FAMILIES[loss]
    X = sm.add_constant(design(frame)).rename(columns={"const": "intercept"})
    return sm.GLM(frame[target], X, family, **options).fit(tol=1e-12)


def trained(frame, loss, **options):
    return streamgd.train(frame, FAMILIES[loss][0], **{"features": FEATURES, "loss": loss} | options)


def sandwich(fit, groups=None):
    """With the usual small-sample factors, and the expected information."""
    (rows, count), scores = fit.model.exog.shape, pd.DataFrame(fit.model.score_obs(fit.params, scale=1))
    bread = np.linalg.inv(-fit.model.hessian(fit.params, scale=1, observed=False))
    factor = rows / (rows - count)
    if groups is not None:
        scores = scores.groupby(np.asarray(groups)).sum()
        factor = len(scores) / (len(scores) - 1) * (rows - 1) / (rows - count)
    covariance = factor * bread @ (scores.T @ scores).to_numpy() @ bread
    return pd.DataFrame(covariance, fit.params.index, fit.params.index)


def assert_covariance(model, expected, within=1e-4):
    found = pd.DataFrame(model.covariance())
    assert set(found) == set(expected)
    scales = np.outer(*[np.sqrt(np.diag(expected))] * 2)
    np.testing.assert_allclose(found.loc[expected.index, expected.columns] / scales, expected / scales, atol=within)


@pytest.mark.parametrize("loss", FAMILIES)
def test_weighted_rows_get_robust_errors(loss):
    frame = table().dropna()
    model = trained(frame, loss, weight="w", offset="log_years")
    expected = glm(frame, loss, var_weights=frame["w"], offset=frame["log_years"])
    assert_covariance(model, sandwich(expected))
    found = model.describe()
    assert found["errors"] == "robust"
    assert (found["deviance"], found["null_deviance"]) == pytest.approx((expected.deviance, expected.null_deviance))


@pytest.mark.parametrize("loss", FAMILIES)
def test_clustered_errors(loss):
    frame = table()
    model = trained(frame, loss, cluster_by="street")
    assert_covariance(model, sandwich(glm(frame, loss), frame["street"]))
    assert model.describe()["clusters"] == 60


def test_clusters_agree_with_statsmodels_own_and_are_no_feature():
    frame = table()[[*FEATURES, "price"]].assign(block=np.arange(900) // 7 + 2**60)
    found = streamgd.train(frame, "price", cluster_by="block").describe()
    X = sm.add_constant(design(frame))
    expected = sm.OLS(frame["price"], X).fit(cov_type="cluster", cov_kwds={"groups": frame["block"]}, use_t=True)
    assert "block" not in found["coefficients"]
    assert found["p_values"]["age is missing"] == pytest.approx(expected.pvalues["age is missing"])
    assert found["intervals"]["size"] == pytest.approx(expected.conf_int().loc["size"].tolist())


def test_a_number_can_be_both_feature_and_cluster():
    frame = table().assign(size=lambda f: f["size"].round(-2))
    assert_covariance(trained(frame, "squared", cluster_by="size"), sandwich(glm(frame, "squared"), frame["size"]))


@pytest.mark.parametrize("loss", FAMILIES)
def test_classical_errors_take_weights_as_counts(loss):
    frame = table(300)
    repeated = frame.loc[frame.index.repeat(frame["w"])]
    expected = glm(repeated, loss)
    for model in (trained(frame, loss, weight="w", errors="classical"), trained(repeated, loss, errors="classical")):
        assert_covariance(model, expected.cov_params())
        found = model.describe()
        assert found["degrees_of_freedom"] == expected.df_resid
        assert found["aic"] == pytest.approx(expected.aic)
        assert (found["deviance"], found["null_deviance"]) == pytest.approx((expected.deviance, expected.null_deviance))
        pearson = expected.pearson_chi2 / expected.df_resid
        assert found["dispersion"] == pytest.approx(1 if loss == "logistic" else pearson, rel=1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_usual_jobs_take_no_pass_for_their_errors(loss):
    frame = table()
    found, expected = trained(frame, loss).describe(), glm(frame, loss)
    assert found["rows_read"] == trained(frame, loss, errors="none").summary()["rows_read"]
    assert trained(frame, loss, cluster_by="street").summary()["rows_read"] == found["rows_read"] + len(frame)
    assert found["errors"] == "classical"
    assert [found[key] for key in ("deviance", "null_deviance", "aic")] == pytest.approx(
        [expected.deviance, expected.null_deviance, expected.aic]
    )


def test_proportions_have_their_own_deviance():
    frame = table().assign(sold=lambda f: np.random.default_rng(0).binomial(f["w"].astype(int), 0.3) / f["w"])
    found = trained(frame, "logistic", weight="w").describe()
    expected = glm(frame, "logistic", var_weights=frame["w"])
    assert (found["deviance"], found["null_deviance"]) == pytest.approx((expected.deviance, expected.null_deviance))


def test_softmax_errors_by_cluster():
    frame = table()
    found = streamgd.train(frame, "style", features=FEATURES, cluster_by="street").describe()["standard_errors"]
    labels = frame["style"].value_counts().index
    fit = sm.MNLogit(frame["style"].map(labels.get_loc), sm.add_constant(design(frame))).fit(disp=False)
    scores = pd.DataFrame(fit.model.score_obs(fit.params.to_numpy().ravel("F"))).groupby(frame["street"]).sum()
    bread = np.linalg.inv(fit.model.hessian(fit.params.to_numpy().ravel("F")))
    expected = np.sqrt(60 / 59 * np.diag(bread @ (scores.T @ scores).to_numpy() @ bread)).reshape(2, -1)
    for label, errors in zip(labels[1:], expected, strict=True):
        assert [found[label][name] for name in design(frame)] == pytest.approx(errors[1:], rel=0.01)


def test_held_out_rows_and_aliased_columns_count_for_nothing():
    frame = table().assign(twice=lambda f: 2 * f["size"])
    found = trained(frame, "poisson", features=[*FEATURES, "twice"], holdout=0.3).describe()
    assert found["standard_errors"]["twice"] is None
    assert found["degrees_of_freedom"] == found["rows"] - 6
    whole = np.sqrt(sandwich(glm(frame, "poisson")).loc["size", "size"])
    assert found["standard_errors"]["size"] == pytest.approx(whole / 0.7**0.5, rel=0.1)


@pytest.mark.parametrize("solver", ["lbfgs", "sgd"])
def test_other_solvers_give_errors_on_request(solver):
    frame = table(3000)
    assert "not computed" in trained(frame, "poisson", solver=solver).describe()["why_no_errors"]
    model, expected = trained(frame, "poisson", solver=solver, errors="robust", epochs=50), glm(frame, "poisson")
    assert_covariance(model, sandwich(expected), within=0.1)
    assert model.coefficients["town=York"] == 0
    assert model.coefficients["town=Bath"] == pytest.approx(expected.params["town=Bath"], abs=0.02)


def test_quantile_and_huber_errors():
    frame = table(5000)
    X = sm.add_constant(design(frame))
    for options, expected in (
        ({"quantile": 0.75}, sm.QuantReg(frame["price"], X).fit(0.75)),
        ({"loss": "huber"}, sm.RLM(frame["price"], X).fit()),
    ):
        found = streamgd.train(frame, "price", features=FEATURES, **options).describe()
        for name in ("size", "age", "town=Bath"):
            assert found["standard_errors"][name] == pytest.approx(expected.bse[name], rel=0.15)
            assert found["coefficients"][name] == pytest.approx(expected.params[name], abs=expected.bse[name])


@pytest.mark.parametrize("loss", ["poisson", "logistic"])
def test_a_level_without_events_is_not_certain(loss):
    frame = table()
    frame.loc[:19, ["town", "visits", "sold"]] = "Rye", 0, 0
    found = trained(frame, loss, errors="robust").describe()
    low, high = found["intervals"]["town=Rye"]
    assert -10 < low < found["coefficients"]["town=Rye"] - 0.5 < high < 0
    assert "town=Rye" in found["posterior"] and found["p_values"]["town=Rye"] is None
    assert "separation" in found["notes"][0] and all(name.startswith("town=") for name in found["posterior"])


def test_a_stream_is_kept_for_its_errors():
    frame = table()
    stream = (frame[start : start + 100] for start in range(0, len(frame), 100))
    expected = sandwich(glm(frame, "squared"), frame["street"])
    assert_covariance(trained(stream, "squared", cluster_by="street"), expected)
    assert trained(iter([frame]), "squared", solver="sgd", errors="classical").describe()["errors"] == "classical"


def test_a_model_says_why_it_has_no_errors(tmp_path):
    frame, path = table(), tmp_path / "model"
    assert "bias" in trained(frame, "squared", l2=0.1).describe()["why_no_errors"]
    model = trained(frame[:400], "squared", weight="w", model=path)
    assert streamgd.load(path).covariance() == model.covariance()
    warm = streamgd.train(frame[400:], "price", warm_start=path).describe()
    assert "standard_errors" not in warm and "every row" in warm["why_no_errors"]
    counted = streamgd.train(frame[400:], "price", warm_start=path, errors="classical")
    assert_covariance(counted, pd.DataFrame(trained(frame, "squared", weight="w", errors="classical").covariance()))
    model.learn_one({"size": 1000, "age": 0.01, "town": "York"}, 80)
    model.save(path)
    assert "events" in streamgd.load(path).describe()["why_no_errors"]
    with pytest.raises(streamgd.StreamgdError, match="events"):
        model.covariance()


@pytest.mark.parametrize("options", [{}, {"l2": 0.01}, {"solver": "sgd"}])
def test_a_reference_changes_no_prediction(options):
    frame = table()
    usual, model = (trained(frame, "poisson", **options, reference=given) for given in (None, {"town": "Hull"}))
    np.testing.assert_allclose(model.predict(frame), usual.predict(frame), rtol=1e-6)
    assert model.coefficients["town=Hull"] == 0
    assert model.intercept == pytest.approx(usual.intercept + usual.coefficients["town=Hull"])


def test_references_hold_in_crossings():
    frame = table().assign(grade=np.arange(900) % 3)
    options = {"features": ["size", "town"], "interact": "town:grade,town:size", "reference": "town=Hull,grade=1"}
    found = streamgd.train(frame, "price", **options).describe()
    town, grade = "C(town, Treatment('Hull'))", "C(grade, Treatment(1))"
    expected = sm.OLS.from_formula(f"price ~ {town} * ({grade} + size)", frame).fit()
    for ours, theirs in {"size": "size", "town=Bath": f"{town}[T.Bath]", "grade=2": f"{grade}[T.2]"}.items():
        assert found["coefficients"][ours] == pytest.approx(expected.params[theirs])
        assert found["standard_errors"][ours] == pytest.approx(expected.bse[theirs])
    with pytest.raises(streamgd.StreamgdError, match=r"no level 'Hul'.*Hull"):
        streamgd.train(frame, "price", reference="town=Hul")


def test_the_reference_has_the_most_exposure():
    rng = np.random.default_rng(0)
    kind = np.repeat(["many rows", "long", "longest"], [2000, 300, 200])
    years = pd.Series(kind).map({"many rows": 0.1, "long": 2.0, "longest": 9.0})
    rate = pd.Series(kind).map({"many rows": 3.0, "long": 0.05, "longest": 0.02})
    frame = pd.DataFrame({"kind": kind, "log_years": np.log(years), "claims": rng.poisson(rate * years)})
    found = streamgd.train(frame, "claims", loss="poisson", offset="log_years").describe()
    assert found["reference_levels"] == {"kind": ["longest"]}
    rates = frame.groupby("kind")["claims"].sum() / years.groupby(kind).sum()
    assert found["relativities"]["kind=many rows"] == pytest.approx(rates["many rows"] / rates["longest"])


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_intervals_of_predictions(loss):
    frame = table()
    found, fit = trained(frame, loss, errors="classical").predict_interval(frame, 0.9), glm(frame, loss)
    if loss == "squared":
        fit = sm.OLS(fit.model.endog, fit.model.exog).fit()
    expected = fit.get_prediction().summary_frame(alpha=0.1)
    assert len(found) == (4 if loss == "squared" else 2)
    for name, ends in found.items():
        column = name.replace("outcome", "obs_ci") if "outcome" in name else f"mean_ci_{name}"
        np.testing.assert_allclose(ends, expected[column], rtol=1e-5)


def test_the_command_prints_errors_and_intervals(tmp_path):
    data, new, path = tmp_path / "houses.csv", tmp_path / "new.csv", tmp_path / "model"
    table().to_csv(data, index=False)
    new.write_text("size,age,town\n1500,0.02,Bath\n1500,0.02,Rye\n")
    options = ["--features", "size,age,town", "--cluster-by", "street", "--reference", "town=Hull"]
    assert not streamgd_command("train", data, "--target", "sold", "--model", path, *options).returncode
    shown = streamgd_command("show", path).stdout
    assert "clustered by street (60 clusters)" in shown and "odds ratio" in shown and "against town=Hull" in shown
    found = json.loads(streamgd_command("show", path, "--json", "--covariance").stdout)
    [row] = [row for row in streamgd.load(path).coefficient_table() if row["name"] == "town=Bath"]
    assert row["standard_error"] ** 2 == pytest.approx(found["covariance"]["town=Bath"]["town=Bath"])
    assert row["odds_ratio_upper"] == pytest.approx(np.exp(found["intervals"]["town=Bath"][1]))
    header, known, unseen = streamgd_command("predict", path, new, "--interval", "0.95").stdout.splitlines()
    probability, lower, upper = map(float, known.split(",")[1:])
    assert header.endswith("lower,upper") and lower < probability < upper and unseen.endswith(",,")
