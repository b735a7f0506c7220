"""A full-pass solver's state is all that it needs to go on, is small, and is checked."""

import numpy as np
import pandas as pd
import pytest

import streamgd
from streamgd.model import file
from streamgd.solvers.full_pass.solver import FullPassSolver


def stored(solver):
    data = b"".join(file.pieces({"learning": solver.state()}, compact=False))
    return file.ModelFile(data, "state").take_section("learning")


@pytest.mark.parametrize("method", ["cholesky", "schur", "lbfgs"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "softmax"])
def test_restoring_before_and_after_every_pass_changes_no_bit(limits, monkeypatch, method, loss):
    rng = np.random.default_rng(0)
    level = rng.integers(210, size=2000)
    effects = rng.normal(size=210)[level]
    frame = pd.DataFrame({"c": [f"c{n}" for n in level], "x": effects + rng.normal(size=2000)})
    y = frame["x"] + effects + rng.normal(size=2000)
    frame["y"] = {"squared": y, "logistic": y > 0, "softmax": np.array(["a", "b", "c"])[np.digitize(y, [-1, 1])]}[loss]
    limits(matrix_coefficients=100 if method == "schur" else 2000)
    solver = "lbfgs" if method == "lbfgs" else "auto"
    expected, solved = streamgd.train(frame, "y", solver=solver).margins(frame), FullPassSolver.solve

    def interrupted(solver, job):
        return FullPassSolver.restore(
            stored(solved(FullPassSolver.restore(stored(solver), job.layout), job)), job.layout
        )

    monkeypatch.setattr(FullPassSolver, "solve", interrupted)
    np.testing.assert_array_equal(streamgd.train(frame, "y", solver=solver).margins(frame), expected)


def test_a_finished_model_leaves_out_the_zeros_between_levels(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"c": [f"c{n % 1000}" for n in range(5000)], "x": rng.normal(size=5000)})
    streamgd.train(frame.assign(y=rng.normal(size=5000)), "y", model=tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < 200_000


def arrays(state):
    for key, value in state.items():
        if isinstance(value, dict):
            yield from arrays(value)
        elif isinstance(value, np.ndarray) and value.size:
            yield state, key


def test_an_array_of_another_shape_is_refused(frame):
    model = streamgd.train(frame, "sold", features=["size", "age", "town"])._state
    state = stored(model.solver)
    for part, key in list(arrays(state)):
        whole = part[key]
        # These may have any length, since they grow as levels and labels come.
        part[key] = whole[None] if key in ("counts", "classes", "outcomes") else whole[..., :-1]
        with pytest.raises((ValueError, TypeError, LookupError)):
            FullPassSolver.restore(state, model.encoder.layout())
        part[key] = whole
