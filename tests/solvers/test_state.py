"""A full-pass solver's state is all that it needs to go on, is small, and is checked."""

import numpy as np
import pandas as pd
import pytest

import streamgd
from streamgd.solvers import state
from streamgd.solvers.fullpass import FullPass


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("classes", [False, True])
def test_restoring_before_and_after_every_pass_changes_no_bit(monkeypatch, solver, classes):
    rng = np.random.default_rng(0)
    level = rng.integers(210, size=2000)
    effects = rng.normal(size=210)[level]
    frame = pd.DataFrame({"c": [f"c{n}" for n in level], "x": effects + rng.normal(size=2000)})
    y = frame["x"] + effects + rng.normal(size=2000)
    frame["y"] = np.array(["low", "middle", "high"])[np.digitize(y, [-1, 1])] if classes else y
    expected, after_pass = streamgd.train(frame, "y", solver=solver).margins(frame), FullPass.after_pass

    def interrupted(solver, *arguments):
        return state.restore(state.state(after_pass(state.restore(state.state(solver)), *arguments)))

    monkeypatch.setattr(FullPass, "after_pass", interrupted)
    np.testing.assert_array_equal(streamgd.train(frame, "y", solver=solver).margins(frame), expected)


def test_a_finished_model_leaves_out_the_zeros_between_levels(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"c": [f"c{n % 1000}" for n in range(5000)], "x": rng.normal(size=5000)})
    streamgd.train(frame.assign(y=rng.normal(size=5000)), "y", model=tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < 200_000


def arrays(stored):
    for key, value in stored.items():
        if isinstance(value, dict):
            yield from arrays(value)
        elif isinstance(value, np.ndarray) and value.size:
            yield stored, key


def test_an_array_of_another_shape_is_refused(frame, monkeypatch):
    solvers, after_pass = [], FullPass.after_pass
    monkeypatch.setattr(FullPass, "after_pass", lambda s, *more: solvers.append(s) or after_pass(s, *more))
    streamgd.train(frame, "sold", features=["size", "age", "town"])
    stored = state.state(solvers[-1])
    for part, key in list(arrays(stored)):
        whole = part[key]
        # These may have any length, since they grow as levels and labels come.
        part[key] = whole[None] if key in ("counts", "classes") else whole[..., :-1]
        with pytest.raises((ValueError, TypeError, LookupError)):
            state.restore(stored)
        part[key] = whole
