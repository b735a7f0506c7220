"""The rule adaptive on sparse features, against Bayes' rule and against a constant."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

import streamgd


def visits(rows, levels, spreads, seed=0):
    """Columns of levels, whose effects have these standard deviations, and the sum of each row's effects."""
    truth, rng = np.random.default_rng(99), np.random.default_rng(seed)
    codes = rng.integers(levels, size=(len(spreads), rows))
    effects = sum(spread * truth.normal(size=levels)[own] for spread, own in zip(spreads, codes, strict=True))
    return pd.DataFrame({f"c{n}": np.char.add("k", own.astype(str)) for n, own in enumerate(codes)}), effects, rng


@pytest.mark.parametrize("spread", [0.1, 0.5, 3])
def test_one_pass_is_near_the_posterior_mean_under_the_true_prior(spread):
    X, effects, rng = visits(20_000, 2000, [spread])
    X["y"] = effects + rng.normal(size=len(X))
    by_level = X.groupby("c0")["y"]
    posterior = by_level.transform("sum") / (by_level.transform("size") + 1 / spread**2)
    predicted = streamgd.train(X, "y", solver="sgd").predict(X)
    assert 1 + np.mean((predicted - effects) ** 2) < 1.02 * (1 + np.mean((posterior - effects) ** 2))


def test_each_column_finds_its_own_prior():
    X, effects, rng = visits(20_000, 1000, [1, 0])
    weights = pd.Series(streamgd.train(X.assign(y=effects + rng.normal(size=len(X))), "y", solver="sgd").coefficients)
    assert weights.filter(like="c0=").std() == pytest.approx(1, rel=0.1)
    assert weights.filter(like="c1=").std() < 0.05  # unshrunk it would be 0.22


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_keys_that_say_nothing_cost_little_beside_a_constant(scale):
    rng, model, margins = np.random.default_rng(0), streamgd.Model(loss="logistic"), []
    y = rng.random(6000) < 0.2
    for label in y.tolist():
        row = {"keys": {f"k{key}": scale * rng.normal() for key in rng.integers(3000, size=20)}}
        margins.append(model.margin_one(row) if margins else 0.0)
        model.learn_one(row, label)
    assert log_loss(y[2000:], expit(margins[2000:])) < 1.02 * log_loss(y[2000:], np.full(4000, 0.2))


@pytest.mark.parametrize("memory", [None, "auto", 2000])
@pytest.mark.parametrize("course", [np.cos, lambda t: np.sign(2 - t)], ids=["slow", "sudden"])
def test_levels_follow_a_drift(memory, course):
    X, effects, rng = visits(40_000, 300, [1])
    y = effects * course(np.linspace(0, np.pi, len(X))) + 0.3 * rng.normal(size=len(X))
    model = streamgd.Model(memory=memory)
    model.learn_many(X, y)
    assert np.std(model.predict(X) + effects) < 0.25  # the mean of all rows would leave 1


def test_rows_that_are_learned_together_give_nearly_the_model_of_single_rows():
    X, effects, rng = visits(30_000, 300, [0.5, 1, 0])
    X = X.assign(x=rng.normal(size=len(X)), w=rng.integers(3, size=len(X)), c2=X["c2"].mask(X.index % 9 == 0))
    X["y"] = effects * (1 + X["x"]) + rng.normal(size=len(X))
    options = {"solver": "sgd", "weight": "w", "interact": ["x:c1"]}
    in_tiles = streamgd.train(X, "y", **options).predict(X)
    singly = streamgd.train(X, "y", **options, memory=10**12, shuffle=True).predict(X)  # a memory rules tiles out
    exact = streamgd.train(X, "y", weight="w", interact=["x:c1"]).predict(X)
    assert np.std(in_tiles - exact) < 1.1 * np.std(singly - exact)


def test_rows_that_share_many_new_levels_do_not_overshoot():
    rng = np.random.default_rng(0)
    days = [pd.DataFrame({f"c{n}": f"{n}-{day}" for n in range(20)}, range(300)) for day in range(40)]
    effects = rng.normal(size=len(days))
    tables = [day.assign(y=effect + 0.1 * rng.normal(size=300)) for day, effect in zip(days, effects, strict=True)]
    model = streamgd.train(iter(tables), "y", solver="sgd", max_steps=12_000)  # shuffled only within each table
    assert model.predict(pd.concat(day[:1] for day in days)) == pytest.approx(effects, abs=0.1)


def test_checkpoints_that_cut_a_tile_change_no_bit(tmp_path):
    X, effects, rng = visits(5000, 300, [1, 1])
    X = X.assign(y=effects + rng.normal(size=len(X)))
    often = streamgd.train(X, "y", solver="sgd", epochs=2, model=tmp_path / "m.sgd", checkpoint_every=333)
    assert often.coefficients == streamgd.train(X, "y", solver="sgd", epochs=2).coefficients
