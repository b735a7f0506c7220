"""What `show` and `evaluate` say."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from samples import FEATURES, houses
from sklearn import metrics

import streamgd


def test_a_column_keeps_its_name_and_a_made_up_name_gives_way():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 4)), columns=["intercept", "t=x", "t:intercept", "y"])
    frame["t"] = np.where(np.arange(200) % 3, "w", "x")
    found = streamgd.train(frame, "y", interact="t:intercept").describe()
    is_x = 1.0 * (frame["t"] == "x")
    X = frame.iloc[:, :3].assign(**{"(intercept)": 1.0, "(t=x)": is_x, "t=x:intercept": is_x * frame["intercept"]})
    expected = sm.OLS(frame["y"], X).fit()
    assert {name: found["standard_errors"][name] for name in X} == pytest.approx(dict(expected.bse))
    assert found["coefficients"]["intercept"] == pytest.approx(expected.params["intercept"])
    assert found["reference_levels"] == {"t": ["w"], "(t:intercept)": ["w"]}


def test_the_reference_of_a_crossing_is_not_called_aliased(cli, frame):
    frame.to_csv("a.csv", index=False)
    cli("train a.csv --target price --features size,town --interact town:size --model m")
    shown = cli("show m")[1]
    assert "measured against town=York, town=York:size" in shown
    assert "liased" not in shown


def test_a_level_that_another_column_tells_is_aliased_and_no_reference(cli, frame):
    frame = frame.assign(county=np.where(frame["town"] == "Bath", "Somerset", "Yorkshire"), feet=frame["size"] * 9)
    frame.to_csv("a.csv", index=False)
    cli("train a.csv --target price --features size,feet,town,county --errors classical --model m")
    found, shown = streamgd.load("m").describe(), cli("show m")[1]
    assert found["reference_levels"] == {"town": ["York"], "county": ["Yorkshire"]}
    assert found["aliased"] == ["feet", "county=Somerset"]
    assert "The design is not identified" in shown and "against town=York, county=Yorkshire." in shown


def test_the_cells_that_a_crossing_of_levels_cannot_have_are_references(frame):
    found = streamgd.train(frame, "price", features="size", interact="town:style", errors="classical").describe()
    assert (len(found["reference_levels"]["town:style"]), found["aliased"]) == (3 + 3 - 1, [])


def test_an_error_that_differs_from_the_formula_is_marked(cli, frame):
    frame.loc[0, "town"] = "Rye"
    frame.to_csv("a.csv", index=False)
    cli("train a.csv --target price --features size,town --errors robust --model m")
    found = streamgd.load("m").describe()
    X = pd.get_dummies(frame[["size", "town"]], prefix_sep="=").drop(columns="town=York").astype(float)
    expected = sm.OLS(frame["price"], sm.add_constant(X)).fit(cov_type="HC1").bse
    assert found["widened"] == [name for name in X if found["standard_errors"][name] > 1.01 * expected[name]]
    assert [line.split()[0] for line in cli("show m")[1].splitlines() if "*" in line] == ["town=Rye", "An"]


def test_a_curved_number_has_no_relativity_and_the_others_keep_theirs(cli, frame):
    frame.to_csv("a.csv", index=False)
    cli("train a.csv --target visits --loss poisson --features size,age,town --curves size --model m")
    model = streamgd.load("m")
    assert set(model.coefficients) - set(model.describe()["relativities"]) == {"size"}
    assert [row["name"] for row in model.coefficient_table() if row["relativity"] is None] == ["size"]
    assert "town=Bath" in (shown := cli("show m")[1]) and "linear part" not in shown
    assert "size, linear part" in cli("show m --all")[1]


def test_levels_that_are_numbers_are_listed_by_value(frame):
    model = streamgd.train(frame.assign(band=[10, 9, -1, 100] * 150), "price", features="band", categorical="band")
    assert list(model.coefficients) == ["band=-1", "band=9", "band=10", "band=100"]


def test_messages_name_options_as_the_caller_wrote_them(cli, frame):
    frame.to_csv("a.csv", index=False)
    assert "--rule goes with --solver sgd" in cli("train a.csv --target price --model m --solver newton --rule adam")[2]
    with pytest.raises(streamgd.UsageError, match=r"^rule goes with solver='sgd', not solver='newton'\.$"):
        streamgd.train(frame, "price", solver="newton", rule="adam")
    with pytest.raises(streamgd.DataError, match="'--l2'"):
        streamgd.train(frame, "--l2")
    notes = streamgd.train(frame, "sold", features=FEATURES, epochs=1).summary()["notes"]
    assert "Raise epochs for" in json.dumps(notes)


@pytest.mark.parametrize(
    ("target", "options", "family"),
    [
        ("visits", {"loss": "poisson"}, sm.families.Poisson()),
        ("visits", {"power": 1.5}, sm.families.Tweedie(var_power=1.5)),
        ("sold", {}, sm.families.Binomial()),
        ("price", {}, sm.families.Gaussian()),
    ],
)
def test_the_baseline_is_the_null_model_with_its_offset(frame, target, options, family):
    frame["exposure"] = np.random.default_rng(1).normal(1, 0.8, len(frame))
    found = streamgd.train(frame, target, features=FEATURES, offset="exposure", **options).evaluate(frame)["baseline"]
    null = sm.GLM(frame[target], np.ones(len(frame)), family, offset=frame["exposure"]).fit(tol=1e-13)
    loss = found["rmse"] ** 2 / 2 if target == "price" else next(v for k, v in found.items() if k.endswith("_loss"))
    assert loss == pytest.approx(null.deviance / 2 / len(frame))


def test_the_baseline_of_a_quantile_is_that_quantile(frame):
    def pinball(rows, of):
        return metrics.mean_pinball_loss(rows["cost"], np.full(len(rows), of["cost"].quantile(0.9)), alpha=0.9)

    later, online = frame.assign(cost=2 * frame["cost"]), streamgd.Model("cost", quantile=0.9)
    online.learn_many(frame[FEATURES], frame["cost"])
    trained = streamgd.train(frame, "cost", features=FEATURES, quantile=0.9, epochs=2)
    assert trained.evaluate(later)["baseline"]["quantile_loss"] == pytest.approx(pinball(later, frame), rel=0.01)
    assert online.evaluate(frame)["baseline"]["quantile_loss"] == pytest.approx(pinball(frame, frame))


@pytest.mark.parametrize(
    "options", [{}, {"epochs": 2}, {"solver": "sgd"}, {"solver": "bgd", "learning_rate": 0.1, "epochs": 3}]
)
@pytest.mark.parametrize(
    ("target", "loss", "metric"), [("visits", "poisson", "poisson_loss"), ("sold", None, "log_loss")]
)
def test_the_training_loss_is_the_saved_models(frame, options, target, loss, metric):
    model = streamgd.train(frame, target, features=FEATURES, loss=loss, **options)
    assert model.summary()["training_loss"] == pytest.approx(model.evaluate(frame)[metric], rel=1e-8)
    model.learn_one({"size": 900.0}, 1)
    assert model.summary()["training_loss"] is None


def test_after_sgd_on_large_data_the_training_loss_is_that_of_a_sample(limits):
    limits(whole_sample_bytes=100)
    frame = houses(150_000)
    model = streamgd.train(frame, "sold", features=FEATURES, solver="sgd")
    assert 1000 < model.summary()["training_loss_rows"] < len(frame)
    assert model.summary()["training_loss"] == pytest.approx(model.evaluate(frame)["log_loss"], rel=0.01)


def test_hinge_has_calibrated_probabilities_wherever_it_scores(tmp_path, cli):
    rng = np.random.default_rng(0)
    truth = 1 / (1 + np.exp(1 - 4 * (x := rng.normal(size=30_000))))
    pd.DataFrame({"x": x, "y": rng.random(len(x)) < truth}).to_parquet("a.parquet")
    cli("train a.parquet --target y --loss hinge --epochs 3 --model m")
    cli("predict m a.parquet --output p.parquet")
    written, model = pd.read_parquet("p.parquet"), streamgd.load("m")
    assert np.abs(written["probability"] - truth).mean() < 0.01
    assert list(written["prediction"]) == list(written["probability"] > 0.5)
    assert model.predict_proba_one({"x": x[0]})[True] == pytest.approx(written["probability"][0])


def test_show_lists_the_largest_effects_and_cuts_long_names(cli):
    rng = np.random.default_rng(0)
    level, names = rng.integers(0, 900, 9000), np.array([*(f"n{n}" for n in range(899)), "long" * 500 + "est"])
    effects = np.append(rng.normal(size=899), 9)
    pd.DataFrame({"c": names[level], "y": effects[level] + rng.normal(size=9000)}).to_parquet("data.parquet")
    model = streamgd.train("data.parquet", "y", model="m.sgd")
    levels = sorted((f for f in model.features() if f["kind"] == "level"), key=lambda f: -abs(f["effect"]))
    lines = cli("show m.sgd")[1].splitlines()
    listed = [line.split()[0] for line in lines if line.startswith("c=")]
    assert listed == ["c=" + ("long" * 12)[:47] + "..." + names[-1][-20:], *(f["name"] for f in levels[1:150])]
    assert f"These are the 150 largest effects of {len(levels)}. For the rest, give --all." in lines
    assert max(len(line.split()[0]) for line in cli("show m.sgd --all")[1].splitlines() if line.startswith("c=")) == 72
