"""`--increasing` and `--decreasing` give the constrained optimum, and hold for any row that may be predicted."""

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, design, houses
from scipy import optimize, special

import streamgd
from streamgd.sklearn import StreamClassifier, StreamRegressor

LOSSES = {
    "squared": lambda margin, y: (margin - y) ** 2 / 2,
    "logistic": lambda margin, y: np.logaddexp(0, margin) - y * margin,
    "poisson": lambda margin, y: np.exp(margin) - y * margin,
    "gamma": lambda margin, y: y * np.exp(-margin) + margin,
    "huber": lambda margin, y: special.huber(1.0, margin - y),
}


def draw_target(rng, loss, margin):
    if loss == "logistic":
        return 1 * (rng.logistic(margin) > 0)
    if loss in ("poisson", "tweedie"):
        return rng.poisson(np.exp(margin))
    return rng.gamma(3, np.exp(margin) / 3) if loss == "gamma" else rng.normal(margin)


@pytest.mark.parametrize("loss", LOSSES)
def test_slopes_in_crossings_are_those_of_scipy(loss):
    rng = np.random.default_rng(0)
    x, g, h, w = rng.normal(size=600), rng.integers(0, 3, 600), rng.integers(0, 2, 600), rng.uniform(0.5, 2, 600)
    z = x + 0.05 * rng.normal(size=600)  # so nearly the same that the solver's basis mixes them
    y = draw_target(rng, loss, x * (np.array([0.5, -0.4, 0.1])[g] - 0.3 * h) + 0.2 * g)
    frame = pd.DataFrame({"x": x, "z": z, "g": np.array([*"abc"])[g], "h": np.array([*"uv"])[h], "w": w, "y": y})
    options = {"loss": loss, "weight": "w", "l2": 0, "delta": 1.0 if loss == "huber" else None}
    model = streamgd.train(frame, "y", interact="x:g,x:h", increasing="x,z", **options)

    levels = np.column_stack([np.eye(3)[g], h])
    X = np.column_stack([levels, z, levels * x[:, None]])
    slopes = [[0] * 5 + [*cell] for cell in np.unique(levels, axis=0)] + [np.eye(9)[4]]
    found = optimize.minimize(
        lambda beta: np.average(LOSSES[loss](X @ beta, y), weights=w),
        np.zeros(9),
        method="SLSQP",
        jac="3-point",
        constraints=optimize.LinearConstraint(slopes, lb=0),
        tol=1e-15,
    )
    assert (np.array(slopes) @ found.x).min() < 1e-9 < (np.array(slopes) @ found.x).max()
    np.testing.assert_allclose(model.margins(frame).ravel(), X @ found.x, atol=1e-5)
    assert model.summary()["converged"]


def test_a_curve_through_many_rows_is_their_isotonic_regression():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 12, 6000)
    frame = pd.DataFrame({"x": x, "y": np.sin(x) + x / 3 + rng.normal(0, 0.02, 6000)})
    means = frame.groupby("x")["y"].agg(["mean", "size"])
    expected = optimize.isotonic_regression(means["mean"], weights=means["size"]).x
    model = streamgd.train(frame, "y", curves="x", increasing="x")
    np.testing.assert_allclose(model.predict({"x": np.arange(12)}), expected, atol=1e-3)


def random_table(rng, rows, loss, levels):
    """Columns of several shapes, with gaps, and a target that is monotone in none."""
    shapes = [rng.normal(size=rows), rng.lognormal(size=rows), rng.integers(0, 5, rows), rng.uniform(-3, 3, rows)]
    x, z = (shapes[n] * 1.0 for n in rng.choice(4, 2, replace=False))
    g, h = rng.integers(0, levels, rows), rng.integers(0, 2, rows)
    a = rng.normal(size=5) / 2
    margin = a[0] * np.sin(2 * x) + np.tanh(x) * (a[1] + a[2] * np.cos(g) + a[3] * np.tanh(z)) + a[4] * np.cos(z + h)
    frame = pd.DataFrame({"x": x, "z": z, "g": [f"g{n}" for n in g], "h": [f"h{n}" for n in h]})
    return frame.mask(rng.random(frame.shape) < rng.choice([0, 0.1])).assign(
        w=rng.uniform(0.2, 3, rows), y=draw_target(rng, loss, margin)
    )


def random_options(rng):
    curves = [name for name in "xz" if rng.random() < 0.6]
    pairs = [pair for pair in ("x:g", "x:h", "z:h", "g:h", "auto") if rng.random() < 0.3]
    if curves and rng.random() < 0.3:
        pairs.append("x:z")
    options = {"loss": str(rng.choice([*LOSSES, "tweedie"])), "curves": curves, "interact": pairs}
    for name in "xz"[: rng.integers(1, 3)]:
        options.setdefault(str(rng.choice(["increasing", "decreasing"])), []).append(name)
    extras = {"weight": "w", "l2": rng.choice([0, 0.01]), "intercept": False, "epochs": 2, "initial_theta": -0.1}
    return options | {name: value for name, value in extras.items() if rng.random() < 0.2}


def assert_monotone(model, rng, options):
    """Move each constrained column over and far beyond its range, with the others usual, extreme, new or missing."""
    line = np.concatenate([[-1e4, -50], np.linspace(-4, 8, 97), [20, 50, 1e4]])
    numbers, g, h = [*line[::5], np.nan], ["g0", "g1", "g2", "g3", "g4", "new", None], ["h0", "h1", "new", None]
    others = pd.DataFrame(
        {name: rng.choice(values, 60) for name, values in zip("xzgh", [numbers, numbers, g, h], strict=True)}
    )
    rows = others.loc[others.index.repeat(len(line))].assign(w=1.0)
    for way, sign in [("increasing", 1), ("decreasing", -1)]:
        for name in options.get(way, ()):
            margins = model.margins(rows.assign(**{name: np.tile(line, 60)})).reshape(60, -1)
            assert (sign * np.diff(margins) >= -1e-10 * (1 + abs(margins[:, 1:]))).all(), options


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_random_models_are_monotone_everywhere_and_stay_so_in_a_warm_start(seed):
    rng = np.random.default_rng(seed)
    options = random_options(rng)
    model = streamgd.train(random_table(rng, rng.choice([40, 400]), options["loss"], levels=3), "y", **options)
    assert_monotone(model, rng, options)
    model = streamgd.train(random_table(rng, 300, options["loss"], levels=5), "y", warm_start=model)
    assert_monotone(model, rng, options)


def test_a_time_gets_a_monotone_trend_and_no_cycles():
    hours = np.arange(0, 5000, 5)
    frame = pd.DataFrame({"when": pd.to_datetime(hours, unit="h"), "y": np.sin(hours / 500) + hours % 24 / 9})
    model = streamgd.train(frame, "y", curves="all", decreasing="when")
    predictions = model.predict({"when": pd.to_datetime(np.arange(-1000, 6000), unit="h")})
    assert np.diff(predictions).max() < 1e-12
    assert np.ptp(predictions) > 0.5


def test_a_constraint_that_does_not_bind_changes_nothing(frame):
    free = streamgd.train(frame, "sold", features=FEATURES).describe()
    held = streamgd.train(frame, "sold", features=FEATURES, increasing="size", decreasing="age").describe()
    assert (held["increasing"], held["decreasing"], held["notes"]) == (["size"], ["age"], free["notes"])
    for key in ("coefficients", "standard_errors"):
        assert held[key] == pytest.approx(free[key])


def test_a_warm_start_of_least_squares_is_the_fit_to_all_rows():
    frame = houses(gaps=False)
    frame.loc[:199, "price"] -= frame["size"] / 20  # so the constraint binds at first, and later does not
    first = streamgd.train(frame[:200], "price", features=FEATURES, increasing="size,age", l2=0)
    assert first.coefficients["size"] == 0
    model = streamgd.train(frame[200:], "price", warm_start=first)
    X = design(frame).assign(intercept=1.0)
    expected = optimize.lsq_linear(X, frame["price"], ([0, 0, *[-np.inf] * 3], np.inf), method="bvls").x
    assert expected[0] > 0 == expected[1]
    np.testing.assert_allclose(model.predict(frame), X @ expected, rtol=1e-9)


def test_intervals_cover_a_truth_that_lies_on_the_constraint():
    covered = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, new, noise = rng.normal(size=(3, 100))
        rows = {"x": x, "t": x + new, "y": x + new + noise}
        about = streamgd.train(rows, "y", increasing="x").describe()
        if about["coefficients"]["x"] == 0:
            assert "The constraint binds for 'x'" in about["notes"][0]
            covered.append(about["intervals"]["t"][0] < 1 < about["intervals"]["t"][1])
    assert 20 < len(covered) < 40
    assert np.mean(covered) >= 0.95


def test_the_estimators_take_the_constraints(frame):
    X = frame[FEATURES]
    assert StreamRegressor(decreasing="size").fit(X, frame["price"]).model_.coefficients["size"] == 0
    classifier = StreamClassifier(increasing=["size", "age"]).fit(X, np.where(frame["sold"], "yes", "no"))
    assert classifier.model_.coefficients["size"] > 0 == classifier.model_.coefficients["age"]
    with pytest.raises(ValueError, match="call fit"):
        StreamRegressor(decreasing="size").partial_fit(X, frame["price"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"solver": "sgd"}, "sgd.*cannot keep"),
        ({"rule": "adam"}, "rule.*cannot keep"),
        ({"loss": "quantile"}, "quantile.*cannot keep"),
        ({"l1": 0.1}, "l1.*cannot keep"),
        ({"l2": "auto"}, "l2.*cannot keep"),
        ({"absorb": "town"}, "absorb.*cannot keep"),
        ({"target": "style"}, "need one prediction"),
        ({"interact": "size:age"}, "slope has no bound"),
        ({"decreasing": "size"}, "given to both"),
        ({"decreasing": "town"}, "'town' is text"),
        ({"offset": "size"}, "two roles"),
    ],
)
def test_what_cannot_be_kept_monotone_is_refused(frame, options, words):
    with pytest.raises(streamgd.UsageError, match=words):
        streamgd.train(frame, **{"target": "price", "features": FEATURES, "increasing": "size"} | options)


def test_a_trained_model_cannot_lose_or_gain_a_constraint(frame):
    model = streamgd.train(frame, "price", features=FEATURES, increasing="size")
    with pytest.raises(streamgd.UsageError, match="Events cannot"):
        model.learn_one({"size": 1.0, "age": 0.0, "town": "York"}, 1.0)
    with pytest.raises(streamgd.UsageError, match="cannot keep"):
        streamgd.train(frame, "price", warm_start=model, solver="sgd")
    with pytest.raises(streamgd.UsageError, match="differs"):
        streamgd.train(frame, "price", warm_start=model, decreasing="age")


def test_levels_that_outgrow_the_matrix_after_the_sample_are_refused(tmp_path, limits):
    limits(whole_sample_bytes=100, sample_head_rows=100, newton_coefficients=50)
    rows = np.arange(20_000)
    frame = pd.DataFrame({"x": rows % 7, "g": [f"g{n}" for n in np.maximum(rows - 19_900, rows % 2)], "y": rows % 3})
    frame.to_csv(path := tmp_path / "a.csv.gz", index=False)
    for loss in ("squared", "poisson"):
        with pytest.raises(streamgd.UsageError, match="at most 50 coefficients"):
            streamgd.train(path, "y", increasing="x", loss=loss)
