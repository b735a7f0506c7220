"""What SGD keeps besides its weights: earlier rows, unseen levels, probabilities, and its stored form."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import streamgd
from streamgd.batches.batch import Batch, Layout
from streamgd.objective.losses import LOSSES
from streamgd.objective.objective import Objective
from streamgd.solvers.sgd import start
from streamgd.solvers.sgd.settings import Method
from streamgd.solvers.sgd.stored import restore, state_of


def day(seed, rows, slope, shift=0.0, levels="abc", middle=0.0):
    rng = np.random.default_rng(seed)
    x, level = rng.normal(middle, 1, rows), rng.choice(list(levels), rows)
    return pd.DataFrame({"x": x, "g": level, "y": shift + slope * x + (level == "b") + rng.normal(size=rows)})


def nightly(days, path, first="sgd", **options):
    model = streamgd.train(days[0], "y", solver=first, **options)
    for rows in days[1:]:
        model.save(path)
        model = streamgd.train(rows, "y", solver="sgd", warm_start=path)
    return model


NIGHTS = {
    "unequal": [day(0, 20_000, 1), day(1, 5000, 3)],
    "many": [day(night, 2000, 1 + night / 5, night / 5) for night in range(10)],
    "other levels": [day(0, 10_000, 1), day(1, 10_000, 3, shift=2, levels="bcd")],
    "another range": [day(0, 10_000, 1), day(1, 10_000, 3, middle=3)],
}


@pytest.mark.parametrize("first", ["sgd", "newton"])
@pytest.mark.parametrize("name", NIGHTS)
def test_warm_starts_land_near_the_fit_to_all_rows(tmp_path, name, first):
    rows = pd.concat(NIGHTS[name])
    X = np.column_stack([rows["x"], pd.get_dummies(rows["g"])]).astype(float)
    errors = nightly(NIGHTS[name], tmp_path / "m", first).predict(rows) - X @ np.linalg.lstsq(X, rows["y"])[0]
    assert np.sqrt(np.mean(errors**2)) < 0.08


def test_a_warm_start_with_a_memory_forgets(tmp_path):
    model = nightly([day(0, 5000, 1), day(1, 5000, 3)], tmp_path / "m", memory=500)
    assert model.coefficients["x"] == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize("loss", ["poisson", "logistic"])
def test_an_unseen_level_is_like_an_average_row_beside_one_without_events(loss):
    rng = np.random.default_rng(0)
    kind = rng.choice(list("abc"), 20_000)
    frame = pd.DataFrame({"kind": kind, "y": 1 * (rng.random(len(kind)) < 0.2) * (kind != "c")})
    margin = streamgd.train(frame, "y", loss=loss, solver="sgd").margin_one({"kind": "new"})
    assert (np.exp if loss == "poisson" else expit)(margin) == pytest.approx(frame["y"].mean(), rel=0.15)


@pytest.mark.parametrize("epochs", [1, 10])
def test_hundreds_of_rare_indicators_do_not_overfit(epochs):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.eye(300)[rng.integers(300, size=3000)]).add_prefix("x")
    y = rng.random(len(frame)) < 0.2
    model = streamgd.train(frame[:1500].assign(y=y[:1500]), "y", solver="sgd", epochs=epochs)
    held_out = log_loss(y[1500:], expit(model.margins(frame[1500:])[:, 0]))
    assert held_out < 1.02 * log_loss(y[1500:], np.full(1500, 0.2))


def learned(loss, X, y, **method):
    batch = Batch.of_numbers(np.column_stack([np.ones(len(y)), np.zeros(len(y)), y, X]))
    layout = Layout.of_numbers(batch.width)
    solver = start.from_sample(Objective(LOSSES[loss](1.0)), Method(**method), batch, layout, None)
    solver.learn(batch, 0)
    return solver, batch, layout


@pytest.mark.parametrize("shift", [0, -2])
def test_hinge_learns_how_its_margins_become_probabilities(shift):
    rng = np.random.default_rng(0)
    x = rng.normal(size=50_000)
    truth = expit(3 * x + shift)
    solver, batch, layout = learned("hinge", x, rng.random(len(x)) < truth)
    slope, intercept = solver.calibration
    assert np.abs(expit(slope * solver.weights(layout).margins(batch)[:, 0] + intercept) - truth).mean() < 0.01


def test_proportions_are_shared_between_the_two_labels():
    x = np.random.default_rng(0).normal(size=5000)
    solver, batch, layout = learned("logistic", x, expit(x - 1))
    assert solver.statistics.classes[1] / solver.statistics.classes.sum() == pytest.approx(expit(x - 1).mean())
    np.testing.assert_allclose(solver.weights(layout).margins(batch)[:, 0], x - 1, atol=0.02)


@pytest.fixture
def midway():
    """A solver with directions, kept rows and a mini-batch under way."""
    rng = np.random.default_rng(0)
    size = np.exp(1.5 * rng.normal(size=3001))
    return learned(
        "poisson", np.column_stack([size, size + rng.normal(size=3001)]), rng.poisson(size**0.5), batch_size=7
    )


def test_a_restored_solver_goes_on_with_the_same_bits(midway):
    solver, batch, layout = midway
    state = copy.deepcopy(state_of(solver))
    assert state["tail"] and len(state["directions"]) and state["minibatch"]["rows"]
    twin = restore(solver.objective, state)
    for each in (solver, twin):
        each.learn(batch, 0)
    np.testing.assert_array_equal(twin.weights(layout).dense, solver.weights(layout).dense)


def test_a_kept_row_with_an_unknown_feature_is_refused(midway):
    state = state_of(midway[0])
    shape = (len(state["tail"]["sizes"]), 1)
    row = {"lengths": np.ones(shape[0], np.int64), "indices": np.full(shape, 5, np.int32), "amounts": np.ones(shape)}
    with pytest.raises(ValueError, match="do not fit"):
        restore(midway[0].objective, state | {"tail": state["tail"] | row})


def test_a_finished_job_keeps_none_of_its_rows(midway):
    solver, _, layout = midway
    solver.end_job(layout)
    assert state_of(solver)["tail"] is None


@pytest.mark.parametrize("name", ["origin", "moments", "scaling", "extents", "dense", "directions", "along"])
def test_arrays_that_do_not_fit_together_are_refused(midway, name):
    state = state_of(midway[0])
    with pytest.raises(ValueError, match="do not fit"):
        restore(midway[0].objective, state | {name: state[name][..., 1:]})


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "logistic"])
def test_a_level_that_had_no_events_is_learned_from_its_first_ones(loss):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": rng.choice([*"abcdefgh"], 4000), "x": rng.normal(size=4000)})
    counts = rng.poisson(np.exp(rows["x"] / 2 - 1))
    rows["y"] = {"poisson": counts, "tweedie": counts * rng.gamma(2, 500, 4000), "logistic": (counts > 0) * 1}[loss]
    old, new = rows[:2000].query("g != 'h' or (y == 0 and index < 100)"), rows[2000:]
    model = streamgd.train(old, "y", loss=loss, solver="lbfgs")
    assert -4 < model.coefficients["g=h"] < 0
    model.learn_many(new[["g", "x"]], new["y"])
    whole = streamgd.train(pd.concat([old, new]), "y", loss=loss)
    assert np.abs(model.margins(rows) - whole.margins(rows)).max() < 0.6
