"""What `show` and `evaluate` say."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from samples import FEATURES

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


def test_messages_name_options_as_the_caller_wrote_them(cli, frame):
    frame.to_csv("a.csv", index=False)
    assert "--rule goes with --solver sgd" in cli("train a.csv --target price --model m --solver newton --rule adam")[2]
    with pytest.raises(streamgd.UsageError, match=r"^rule goes with solver='sgd', not solver='newton'\.$"):
        streamgd.train(frame, "price", solver="newton", rule="adam")
    with pytest.raises(streamgd.DataError, match="'--l2'"):
        streamgd.train(frame, "--l2")
    notes = streamgd.train(frame, "sold", features=FEATURES, epochs=1).summary()["notes"]
    assert "Raise epochs for" in json.dumps(notes)
