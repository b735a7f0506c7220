"""Whole jobs give the same answer with their kernels run as Python."""

import pickle

import numpy as np
import pandas as pd
import pytest
from samples import FEATURES, houses

import streamgd
from streamgd.jit import flags

JOBS = [
    {"target": "price", "interact": ["size:town"], "weight": "cost"},
    pytest.param({"target": "sold", "l1": 0.01}, marks=pytest.mark.slow),
    {"target": "visits", "loss": "poisson", "solver": "lbfgs"},
    pytest.param({"target": "style", "solver": "bgd", "epochs": 5}, marks=pytest.mark.slow),
    {"target": "price", "solver": "sgd", "epochs": 2, "holdout": 0.2},
    pytest.param(
        {"target": "style", "solver": "sgd", "epochs": 2, "batch_size": 4, "l2": 0.01}, marks=pytest.mark.slow
    ),
]


def predictions(options):
    frame = houses(120)
    model = pickle.loads(pickle.dumps(streamgd.train(frame, features=FEATURES, **options)))
    trained = model.margins(frame)
    for size, town in [(900, "Rye"), (None, "York")]:
        model.learn_one({"size": size, "age": 3, "town": town}, frame[options["target"]].tolist()[0])
    return np.append([trained, model.margins(frame)], model.margin_one({"size": 500, "town": "Bath"}))


@pytest.mark.parametrize("options", JOBS, ids=lambda options: " ".join(map(str, options.values())))
def test_python_gives_the_compiled_answer(options, monkeypatch):
    monkeypatch.setattr(flags, "INTERPRETED", False)
    compiled = predictions(options)
    monkeypatch.setattr(flags, "INTERPRETED", True)
    np.testing.assert_allclose(predictions(options), compiled, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("width", [3, 100])
def test_least_squares_on_numbers_alone_in_python(width, monkeypatch):
    monkeypatch.setattr(flags, "INTERPRETED", True)
    X = np.random.default_rng(0).normal(size=(250, width))
    model = streamgd.train(pd.DataFrame(X).add_prefix("x").assign(y=X @ np.arange(width)), "y")
    assert list(model.coefficients.values()) == pytest.approx(range(width), abs=1e-6)
