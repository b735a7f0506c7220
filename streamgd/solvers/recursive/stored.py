"""Stores the state of the rule newton as JSON values and arrays. docs/internals/model-format.md lists the keys."""

from typing import Any

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import are_indices, require
from streamgd.solvers.recursive import triangle
from streamgd.solvers.recursive.state import FEW_VALUES, FIRST_FREE, NO_FACTOR, NewtonState, most_positions

_WHOLE = ("scores", "corrections", "dense_at")
_BY_POSITION = ("features", "factors", "shifts")


def state_of(state: NewtonState) -> dict[str, Any]:
    """Return what a model file keeps of a state: only the positions and triangles that are in use."""
    [counters] = state.counters
    return {
        "counters": dict(zip(counters.dtype.names, counters.item(), strict=True)),
        "triangles": state.triangles[: state.triangles_in_use, :, triangle.packed_indices(counters["used"])],
        "pivots": state.pivots[: state.triangles_in_use, :, : counters["used"]],
        "evidence": state.remembered,
        **{name: getattr(state, name) for name in _WHOLE},
        **{name: getattr(state, name)[..., : counters["used"]] for name in _BY_POSITION},
        "first_rows": state.first_rows,
        "indexed_at": np.trim_zeros(state.indexed_at, "b"),
    }


def restore(stored: dict[str, Any], blank: NewtonState, layout: Layout) -> NewtonState:
    """Return a blank state filled with what `state_of` gave.

    Raise ValueError, TypeError or LookupError unless the parts fit together, since kernels check no index.
    """
    first_rows = np.array(stored["first_rows"], float)
    require(first_rows.shape in ((0, layout.width), (FEW_VALUES, layout.width)))
    require(0 <= stored["counters"]["first_rows"] <= FEW_VALUES)
    state = blank._replace(indexed_at=np.array(stored["indexed_at"], np.int64), first_rows=first_rows)
    for name in state.counters.dtype.names or ():
        state.counters[name] = stored["counters"].get(name, 0)
    used, fits, outputs = int(state.counters["used"][0]), len(state.retention), state.pivots.shape[1]
    require(FIRST_FREE <= used <= most_positions(outputs), are_indices(state.counters["leader"], 0, fits))
    state.triangles[: state.triangles_in_use, :, triangle.packed_indices(used)] = stored["triangles"]
    state.pivots[: state.triangles_in_use, :, :used] = stored["pivots"]
    state.remembered[:] = stored["evidence"]
    for name in _WHOLE:
        getattr(state, name)[:] = stored[name]
    for name in _BY_POSITION:
        getattr(state, name)[..., :used] = stored[name]
    require(state.indexed_at.ndim == 1 and are_indices(state.indexed_at, 0, used), are_indices(state.dense_at, 0, used))
    require(are_indices(state.factors, NO_FACTOR, len(layout.groups) - 1))
    return state
