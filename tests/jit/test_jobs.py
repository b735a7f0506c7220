"""Whole jobs give the same answer with their kernels run as Python. Between them, they reach every kernel."""

import pickle

import numpy as np
import pytest
from samples import FEATURES, houses

import streamgd
from streamgd.jit import flags

JOBS = [
    {"target": "price", "interact": ["size:town"], "weight": "cost"},
    {"target": "sold", "l1": 0.01},
    {"target": "visits", "loss": "poisson", "solver": "lbfgs"},
    {"target": "style", "solver": "bgd", "epochs": 5},
    {"target": "price", "solver": "sgd", "epochs": 2, "holdout": 0.2},
    {"target": "style", "solver": "sgd", "epochs": 2, "batch_size": 4, "l2": 0.01},
]


def predictions(options):
    frame = houses(120)
    model = pickle.loads(pickle.dumps(streamgd.train(frame, features=FEATURES, **options)))
    trained = model.margins(frame)
    for size, town in [(900, "Rye"), (None, "York")]:
        model.learn_one({"size": size, "age": 3, "town": town}, frame[options["target"]].tolist()[0])
    return trained, model.margins(frame)


@pytest.mark.parametrize("options", JOBS, ids=lambda options: " ".join(map(str, options.values())))
def test_python_gives_the_compiled_answer(options, monkeypatch):
    monkeypatch.setattr(flags, "INTERPRETED", False)
    compiled = predictions(options)
    monkeypatch.setattr(flags, "INTERPRETED", True)
    np.testing.assert_allclose(predictions(options), compiled, rtol=1e-6, atol=1e-6)
