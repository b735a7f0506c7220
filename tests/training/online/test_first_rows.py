"""A new model: its prior, the roles of its columns, and draws from its posterior."""

import pickle

import numpy as np
import pandas as pd
import pytest
from samples import assert_equal_to_rounding
from scipy.special import expit

import streamgd
from streamgd.river import SGDClassifier, SGDRegressor
from streamgd.sklearn import StreamRegressor


def progressive(model, frame, y):
    """Return each row's margin before it was learned."""
    margins = []
    for x, target in zip(frame.to_dict("records"), y.tolist(), strict=True):
        margins.append(model.margin_one(x))
        model.learn_one(x, target)
    return np.array(margins)


def numbers(rows, columns, signal=1.0):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return pd.DataFrame(X).add_prefix("x"), signal * X @ rng.normal(size=columns) / columns**0.5, rng


@pytest.mark.parametrize("signal", [0, 1, 5])
@pytest.mark.parametrize("columns", [30, 120])
def test_first_rows_are_predicted_nearly_as_well_as_under_the_true_prior(columns, signal):
    frame, means, rng = numbers(3 * columns, columns, signal)
    X, y = frame.to_numpy(), means + rng.normal(size=len(frame))
    lower = np.linalg.cholesky(X @ X.T * signal**2 / columns + np.eye(len(y)))
    best = np.diag(lower) * np.linalg.solve(lower, y)  # the errors of the Bayes predictor
    errors = y - progressive(streamgd.Model(), frame, y)
    assert np.linalg.norm(errors) < 1.25 * np.linalg.norm(best)


def test_the_prior_does_not_depend_on_units():
    frame, means, rng = numbers(100, 20)
    y, units = means + rng.normal(size=100), 10.0 ** rng.integers(-5, 6, 20)
    plain = progressive(streamgd.Model(), frame, y)
    other = progressive(streamgd.Model(), (frame + 7) * units, 1e4 * (y + 50)) / 1e4 - 50
    np.testing.assert_allclose(other[1:], plain[1:], atol=1e-6)


@pytest.mark.parametrize(("rows", "options"), [(50, {}), (8, {"l2": 0})])
def test_the_fit_is_classical_from_ten_rows_for_each_weight_or_when_asked(rows, options):
    frame, means, rng = numbers(rows, 5)
    (model := streamgd.Model(**options)).learn_many(frame, y := means + rng.normal(size=rows))
    expected = np.linalg.lstsq(np.c_[np.ones(rows), frame], y)[0]
    np.testing.assert_allclose([model.intercept, *model.coefficients.values()][-6:], expected, atol=1e-6)


def test_a_warm_start_from_a_young_model_has_its_rows_without_the_prior(tmp_path):
    frame, means, rng = numbers(2000, 10)
    frame["y"], model = means + rng.normal(size=2000), streamgd.Model()
    model.learn_many(frame.drop(columns="y")[:30], frame["y"][:30])
    model.save(tmp_path / "m")
    again = streamgd.train(frame[30:], "y", warm_start=tmp_path / "m")
    np.testing.assert_allclose(again.predict(frame), streamgd.train(frame, "y").predict(frame), atol=1e-6)


def test_levels_without_signal_cost_a_classifier_little():
    frame, _, rng = numbers(1500, 1)
    frame["id"], y = [f"u{n}" for n in rng.integers(0, 150, 1500)], rng.random(1500) < 0.1
    margins = progressive(streamgd.Model(), frame, y)
    constant = -np.mean(np.log(np.where(y, y.mean(), 1 - y.mean())))
    assert np.mean(np.logaddexp(0, np.where(y, -margins, margins))) < 1.04 * constant


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.parametrize("memory", [200, "auto"])
def test_a_model_that_forgets_follows_a_change_of_unit(memory, unit, loss):
    rng, model = np.random.default_rng(0), streamgd.Model(memory=memory, loss=loss)
    a, town = 5 + rng.normal(size=5000), rng.choice(["Bath", "Rye"], 5000)
    y = 3 * a + 0.1 * rng.normal(size=5000) if loss == "squared" else rng.random(5000) < expit(3 * (a - 5))
    model.learn_many({"town": town, "a": np.where(np.arange(5000) < 1000, a, a * unit)}, y)
    assert model.coefficients["a"] * unit == pytest.approx(3, rel=0.02 if loss == "squared" else 0.4)


def test_a_stuck_column_is_not_thrown_by_its_next_small_change():
    rng, model = np.random.default_rng(0), streamgd.Model(memory=50)
    a = np.r_[rng.normal(size=500), np.full(3000, 0.5), 0.501]
    model.learn_many({"a": a}, 3 * a + 0.1 * rng.normal(size=len(a)))
    assert model.coefficients["a"] == pytest.approx(3, abs=0.2)


ROLES = {"categorical": ["shop", "day"], "interact": ["shop:price", "shop:day", "price:size"]}


def sales(rows, late=None, users=1):
    rng = np.random.default_rng(0)
    shop, day, (price, size) = rng.integers(0, 3, rows), rng.integers(0, 2, rows), rng.random((2, rows))
    frame = pd.DataFrame({"shop": shop, "day": day, "price": price, "size": size}).astype(float)
    frame["user"] = [f"u{n % users}" for n in range(rows)]
    if late:
        frame.loc[:299, late] = np.nan
    return frame, np.array([5, -2, 1])[shop] * price + 2 * (shop == day) + 3 * price * size


@pytest.mark.parametrize("late", [None, "shop", "price"])
@pytest.mark.parametrize("users", [1, 250])
def test_roles_hold_for_events_and_tables_alike(late, users):
    (frame, y), one = sales(4000, late, users), SGDRegressor(**ROLES)
    many = one.clone()
    for n, x in enumerate(frame.to_dict("records")):
        one.learn_one({key: value for key, value in x.items() if value == value}, y[n])
        if n in (5, 200, 400):
            one = pickle.loads(pickle.dumps(one))
    for rows in (slice(100), slice(100, None)):
        many.learn_many(frame[rows], y[rows])
    assert_equal_to_rounding(one.model, many.model, frame[300:])
    assert one.model.summary()["rule"] == ("newton" if users == 1 else "adaptive")
    error = np.std(many.predict_many(frame[300:]) - y[300:])
    assert error < (1e-6 if users == 1 and not late else 0.2 * y.std())


def test_partial_fit_takes_roles_from_its_first_row():
    (frame, y), estimator = sales(500), StreamRegressor(**ROLES)
    for rows in (slice(1), slice(1, None)):
        estimator.partial_fit(frame[rows], y[rows])
    np.testing.assert_allclose(estimator.predict(frame), y, atol=1e-6)
    np.testing.assert_allclose(estimator.fit(frame, y).predict(frame), y, atol=1e-6)


def test_a_model_whose_crossings_were_found_loads_and_clones(tmp_path):
    frame, y = sales(500)
    streamgd.train(frame.assign(y=y), "y", categorical="shop", interact="auto", model=tmp_path / "m")
    assert SGDRegressor.load(tmp_path / "m").clone().categorical == ["shop"]


def test_a_mark_for_missing_values_holds_from_the_first_event():
    x, y = np.array([-999.0, 1, 2, 3] * 20), np.array([0.0, 2, 4, 6] * 20)
    progressive(one := streamgd.Model(missing=-999), pd.DataFrame({"x": x}), y)
    (many := streamgd.Model(missing=-999)).learn_many({"x": x}, y)
    assert (one.coefficients["x"], many.coefficients["x"]) == pytest.approx((2, 2), rel=1e-9)


@pytest.mark.parametrize("options", [{"interact": "auto"}, {"interact": "a"}, {"interact": "a:b", "text": "a"}])
def test_roles_that_events_cannot_have_are_refused(options):
    with pytest.raises(streamgd.UsageError, match=r"interact|crossed"):
        streamgd.Model(**options)


def test_whole_numbers_that_are_named_like_ids_are_pointed_out():
    rng = np.random.default_rng(0)
    names = ["userId", "zip_code", "shop", "age", "year", "items", "paid", "y"]
    frame = pd.DataFrame(rng.integers(1, 90, (300, 8)), columns=names).assign(grid_id=rng.random(300))
    (online := streamgd.Model()).learn_many(frame.drop(columns="y"), frame["y"])
    for model in (online, streamgd.train(frame, "y")):
        [said] = [note for note in model.summary()["notes"] if "categorical" in note]
        assert "'userId', 'zip_code', 'shop'." in said


def test_draws_have_the_classical_distribution_of_the_mean_and_change_nothing():
    frame, means, rng = numbers(100, 2)
    X, y, x = np.c_[np.ones(100), frame], means + rng.normal(size=100), {"x0": 2.0, "x1": -1.0}
    theta, [squares], *_ = np.linalg.lstsq(X, y)
    spread = np.sqrt(squares / 97 * np.array([1, 2, -1]) @ np.linalg.solve(X.T @ X, [1, 2, -1]))
    models = [SGDRegressor(seed=seed) for seed in (1, 1, 2)]
    for model in models:
        model.learn_many(frame, y)
    for model in (models[0], streamgd.train(frame.assign(y=y), "y", l2=0)):
        draws = [model.sample_one(x) for _ in range(2000)]
        assert (np.mean(draws), np.std(draws)) == pytest.approx((theta @ [1, 2, -1], spread), abs=0.08 * spread)
    assert models[0].weights == models[1].weights
    assert pickle.loads(pickle.dumps(models[0])).sample_one(x) == models[0].sample_one(x)
    assert models[1].clone().sample_one(x) == SGDRegressor(seed=1).sample_one(x) != models[2].clone().sample_one(x)


@pytest.mark.parametrize("rule", ["newton", "adaptive"])
@pytest.mark.parametrize("kind", [SGDRegressor, SGDClassifier])
def test_thompson_sampling_finds_the_best_action(kind, rule):
    rng, model, rates, chosen = np.random.default_rng(0), kind(rule=rule), {"a": 0.3, "b": 0.35, "c": 0.6}, []
    for _ in range(1500):
        chosen.append(action := max(rates, key=lambda action: model.sample_one({"action": action})))
        clicked = bool(rng.random() < rates[action])
        model.learn_one({"action": action}, clicked if kind is SGDClassifier else float(clicked))
    assert chosen[500:].count("c") > 900


@pytest.mark.parametrize("options", [{"rule": "plain"}, {"loss": "quantile"}])
def test_a_model_without_a_posterior_refuses_to_draw(options):
    (model := streamgd.Model(**options)).learn_one({"x": 1.0}, 1.0)
    with pytest.raises(streamgd.UsageError, match="sample_one"):
        model.sample_one({"x": 1.0})
