"""The default solver gives the optimum, whatever the order, the scales and the way that rows arrive."""

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, design, houses, least_squares
from sklearn import linear_model

import streamgd
from streamgd.features.vocabulary import vocabulary


@pytest.fixture
def small_sample(limits):
    """Most rows then come after the sample, as in a large stream."""
    limits(whole_sample_bytes=2000)


def stream(frame, rows=50):
    return (frame[start : start + rows] for start in range(0, len(frame), rows))


def test_one_pass_over_a_sorted_stream_with_surprises_in_its_last_row(small_sample):
    frame = houses(2000, gaps=False).sort_values("price")
    frame.iloc[-1, :3] = [900, np.nan, "Rye"]
    model = streamgd.train(stream(frame), "price", features=FEATURES)
    X = design(frame).assign(rye=frame["town"] == "Rye").astype(float)
    np.testing.assert_allclose(model.predict(frame), least_squares(X, frame["price"]), rtol=1e-10)
    assert model.summary()["rows_read"] == len(frame)


@pytest.mark.parametrize("columns", [3, 40, 120])
def test_bare_numbers_give_the_same_as_numpy(small_sample, columns):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(50, 3, (3001, columns))).add_prefix("x")
    frame["y"] = frame @ rng.normal(size=columns) + rng.normal(size=len(frame))
    model = streamgd.train(stream(frame, 777), "y")
    expected = least_squares(frame.drop(columns="y"), frame["y"])
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-8)
    assert model.summary()["training_loss"] == pytest.approx(np.mean((expected - frame["y"]) ** 2))


def test_constant_duplicated_and_collinear_columns_and_large_offsets_do_no_harm(frame):
    frame = frame.assign(one=7.0, again=frame["size"], mixed=0.1 * frame["size"] + 3, epoch=1.7e9 + frame["cost"])
    model = streamgd.train(frame, "price", features=[*FEATURES, "one", "again", "mixed", "epoch"])
    expected = least_squares(design(frame).assign(cost=frame["epoch"] - 1.7e9), frame["price"])
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-5)
    assert model.describe()["standard_errors"]["again"] is None


def test_an_ill_conditioned_polynomial_keeps_its_digits():
    x = np.arange(21.0)
    powers = {f"x{n}": x**n for n in range(1, 6)}
    model = streamgd.train(powers | {"y": 1 + sum(powers.values())}, "y")
    np.testing.assert_allclose([model.intercept, *model.coefficients.values()], 1, rtol=1e-7)


def test_a_stream_sorted_by_label_converges(small_sample):
    frame = houses(3000).sort_values("sold")
    model = streamgd.train(stream(frame), "sold", features=FEATURES)
    X = design(frame, standardized=True)
    expected = linear_model.LogisticRegression(C=np.inf, tol=1e-10).fit(X, frame["sold"]).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(frame), expected, atol=1e-5)


def test_separable_classes_converge_to_finite_weights(frame):
    model = streamgd.train(frame.assign(large=frame["size"] > 1500), "large", features=FEATURES)
    assert model.summary()["converged"]
    assert model.summary()["epochs"] <= 10
    assert "separable" in model.summary()["notes"][0]
    apart = (frame["size"] - 1500).abs() > 10
    assert (model.predict(frame) == (frame["size"] > 1500))[apart].all()
    classical = streamgd.train(frame.assign(large=frame["size"] > 1500), "large", features=FEATURES, l2=0)
    assert "separation" in classical.summary()["notes"][0]
    assert (classical.predict(frame) == (frame["size"] > 1500)).all()


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_with_more_columns_than_rows_the_fit_is_a_ridge_or_with_no_penalty_exact(solver):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 50))
    X, y = (X - X[:30].mean(axis=0)) / X[:30].std(axis=0), X.sum(axis=1) + rng.normal(size=80)
    table = pd.DataFrame(X).add_prefix("x")
    model = streamgd.train(table[:30].assign(y=y[:30]), "y", solver=solver)
    slopes, residuals = np.array([*model.coefficients.values()]), y[:30] - model.predict(table[:30])
    ridge = linear_model.Ridge((residuals @ X[:30] @ slopes) / (slopes @ slopes)).fit(X[:30], y[:30])
    np.testing.assert_allclose(model.predict(table), ridge.predict(X), atol=0.05)
    assert "30 rows are few for 51 coefficients" in model.summary()["notes"][0]
    exact = streamgd.train(table[:30].assign(y=y[:30]), "y", solver=solver, l2=0)
    np.testing.assert_allclose(exact.predict(table[:30]), y[:30], atol=1e-3)
    assert "too few rows" in exact.summary()["notes"][0]


def test_a_rare_class_in_a_rare_level_has_its_share_in_the_classical_fit(frame):
    frame.loc[0, ["town", "style"]] = "Rye", "tower"
    model = streamgd.train(frame, "style", features=["town"], l2=0)
    assert "separation" in model.summary()["notes"][0]
    assert model.summary()["epochs"] < 20
    expected = pd.crosstab(frame["town"], frame["style"], normalize="index").loc[frame["town"]]
    np.testing.assert_allclose(model.predict_proba(frame), expected, atol=1e-4)


def test_a_warm_start_from_sgd_may_bring_a_new_class(frame, tmp_path):
    streamgd.train(frame, "style", features=FEATURES, solver="sgd", model=tmp_path / "m")
    frame.loc[:50, "style"] = "tower"
    model = streamgd.train(frame, "style", warm_start=tmp_path / "m", solver="newton")
    expected = streamgd.train(frame, "style", features=FEATURES).predict_proba(frame)
    np.testing.assert_allclose(model.predict_proba(frame), expected, atol=1e-4)


def test_a_fit_that_is_stopped_short_says_so(frame):
    assert "Not converged" in streamgd.train(frame, "sold", features=FEATURES, epochs=1).summary()["notes"][0]


def test_a_late_value_that_is_no_label_stops_the_job(small_sample):
    frame = houses(3000).sort_values("visits")
    with pytest.raises(streamgd.DataError, match=r"table \d+, row \d+: .* is 2.*loss="):
        streamgd.train(stream(frame), "visits", features=FEATURES)


def ratings(rows, users, seed=0):
    rng = np.random.default_rng(seed)
    user, x = rng.integers(users, size=rows), rng.normal(size=rows)
    effects = np.random.default_rng(99).normal(0, 0.5, users)
    return pd.DataFrame({"user": [f"u{n}" for n in user], "x": x, "y": x + effects[user] + rng.normal(size=rows)})


@pytest.mark.parametrize("solver", ["newton", "lbfgs", "sgd"])
def test_many_levels_are_shrunk_as_well_as_by_the_true_prior(solver):
    train, test = ratings(2400, 600), ratings(6000, 600, seed=1)
    X = pd.get_dummies(pd.concat([train, test]).drop(columns="y")).astype(float)
    ridge = linear_model.Ridge(4).fit(X[: len(train)], train["y"])
    best = np.sqrt(np.mean((ridge.predict(X[len(train) :]) - test["y"]) ** 2))
    assert streamgd.train(train, "y", solver=solver).evaluate(test)["rmse"] < 1.01 * best


def test_an_explicit_l2_of_zero_turns_shrinking_off():
    frame = ratings(1500, 300)
    expected = least_squares(pd.get_dummies(frame.drop(columns="y")).astype(float), frame["y"])
    np.testing.assert_allclose(streamgd.train(frame, "y", l2=0).predict(frame), expected, atol=1e-8)


@pytest.mark.parametrize("repeatable", [False, True])
def test_a_model_that_outgrows_its_matrix_carries_on(small_sample, limits, repeatable):
    frame = ratings(4000, 150).sort_values("user")
    expected = streamgd.train(frame, "y").predict(frame)
    limits(matrix_coefficients=100)
    model = streamgd.train(list(stream(frame, 20)) if repeatable else stream(frame), "y")
    assert (model.summary()["solver"], model.summary()["rows"]) == ("lbfgs", len(frame))
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-3)


@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_levels_past_the_budget_share_a_hashed_table(limits, tmp_path, solver):
    frame = ratings(20_000, 600).assign(shop=np.repeat(["a", "b"], 10_000))
    named = streamgd.train(frame, "y").evaluate(frame)["rmse"]
    limits(vocabulary=vocabulary.Budget(names=250, always_named=10, buckets=1 << 14))
    streamgd.train(frame, "y", solver=solver, model=tmp_path / "m")
    model = streamgd.load(tmp_path / "m")
    assert len(model.coefficients) == 253
    assert "shop=b" in model.coefficients
    assert model.evaluate(frame)["rmse"] < 1.01 * named
    assert model.predict_one(frame.iloc[-1].to_dict()) == pytest.approx(model.predict(frame)[-1])


def test_interactions_are_products_and_crossings(frame):
    pairs = ["size:cost", "town:style", "town:cost"]
    model = streamgd.train(frame, "price", features=["size"], interact=pairs)
    crossed, towns = pd.get_dummies(frame["town"] + frame["style"]), pd.get_dummies(frame["town"])
    X = np.column_stack([frame["size"], frame["size"] * frame["cost"], crossed, towns.mul(frame["cost"], axis=0)])
    np.testing.assert_allclose(model.predict(frame), least_squares(X.astype(float), frame["price"]), atol=1e-7)
    assert {"size:cost", "town=Bath:style=barn", "town=Hull:cost"} < model.coefficients.keys()
    assert model.predict_one(frame.iloc[0].to_dict()) == pytest.approx(model.predict(frame)[0])


def test_a_list_column_is_that_many_features():
    vectors = np.random.default_rng(0).normal(size=(50, 3))
    model = streamgd.train({"v": vectors, "y": vectors @ [1, 2, 3]}, "y")
    assert model.coefficients == pytest.approx({"v[0]": 1, "v[1]": 2, "v[2]": 3})
    assert model.predict_one({"v": [1, 1, 1]}) == pytest.approx(6)


def test_a_warm_start_of_least_squares_equals_training_on_both(tmp_path):
    january, february = houses(gaps=False).query("town != 'Bath'"), houses(seed=1)
    streamgd.train(january, "price", features=FEATURES, model=tmp_path / "m")
    model = streamgd.train(february, "price", warm_start=tmp_path / "m", model=tmp_path / "m").describe()
    both = streamgd.train([january, february], "price", features=FEATURES).describe()
    for key in ("coefficients", "standard_errors", "rows"):
        pd.testing.assert_series_equal(pd.Series(model[key]), pd.Series(both[key]), rtol=1e-9)


@pytest.mark.parametrize(("first", "second"), [("auto", "auto"), ("auto", "sgd"), ("sgd", "auto"), ("lbfgs", "lbfgs")])
def test_a_warm_start_remembers_the_earlier_rows(tmp_path, first, second):
    january, february = houses(8000), houses(100, seed=1)
    earlier = streamgd.train(january, "sold", features=FEATURES, solver=first, model=tmp_path / "m")
    model = streamgd.train(february, "sold", warm_start=tmp_path / "m", solver=second)
    both = streamgd.train([january, february], "sold", features=FEATURES)
    before, after = (np.abs(m.predict_proba(january) - both.predict_proba(january)).mean() for m in (earlier, model))
    assert after < before + 0.002  # February alone would be off by 0.1
    assert model.summary()["rows"] == 8100


def test_a_few_new_rows_do_not_crowd_out_many_old_ones(tmp_path):
    january, february = houses(8000), houses(50, seed=1).assign(price=0.0)
    before = streamgd.train(january, "price", features=FEATURES, loss="quantile", model=tmp_path / "m")
    after = streamgd.train(february, "price", warm_start=tmp_path / "m")
    assert after.evaluate(january)["mae"] < 1.05 * before.evaluate(january)["mae"]


def test_a_warm_start_refuses_another_kind_of_model(frame, tmp_path):
    streamgd.train(frame, "visits", features=FEATURES, model=tmp_path / "m")
    with pytest.raises(streamgd.UsageError, match="loss differs"):
        streamgd.train(frame, "visits", loss="poisson", warm_start=tmp_path / "m")
