"""A text column means the same in a surface and as clusters as it does as levels."""

import numpy as np
import pandas as pd
import pytest

import streamgd


def test_each_level_gets_its_own_curve_though_some_are_missing():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(-2, 2, 900), "town": ["York", "Bath", None] * 300})
    truth = np.tile([1, -1, 0], 300) * frame["x"] ** 2
    model = streamgd.train(frame.assign(y=truth + rng.normal(0, 0.1, 900)), "y", curves="x", interact="x:town")
    predicted = model.predict(frame)
    assert np.std(predicted - truth) < 0.1
    assert predicted[:3] == pytest.approx([model.predict_one(row) for row in frame[:3].to_dict("records")])


def test_spellings_that_differ_by_case_are_one_cluster():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "y": rng.normal(size=300)})
    towns = rng.choice(["york", "York", "bath", "BATH", "Leeds"], 300)
    mixed, plain = (
        streamgd.train(frame.assign(town=names), "y", cluster_by="town").describe()
        for names in (towns, np.char.lower(towns))
    )
    assert mixed["clusters"] == 3
    assert mixed["standard_errors"] == pytest.approx(plain["standard_errors"])
