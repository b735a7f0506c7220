"""Extends SGD's state for a model that has gained a column or a label.

Each function uses up the state that it is given, and returns the one to carry on with. Scales and gains are then due to
be refreshed at the next row.
"""

import numpy as np

from streamgd.batches.batch import TARGET
from streamgd.core.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.solvers.sgd.state import AVERAGE, CURVATURES, EXTRA, FIRST_FACTOR, PENDING, SQUARES, VALUE, SGDState


def with_numbers(state: SGDState, places: list[int]) -> SGDState:
    """Return the state with blank dense columns inserted at these places."""
    state.counters["due"] = 0
    tail_values = np.insert(state.tail.values, np.add(places, TARGET), np.nan, axis=1)
    return state._replace(
        scaling=np.insert(state.scaling, places, 0, axis=1),
        extents=np.insert(state.extents, places, 0),
        dense=np.insert(state.dense, places, 0, axis=2),
        directions=np.insert(state.directions, places, 0, axis=1),
        tail=state.tail._replace(values=tail_values),
    )


def with_factor(state: SGDState, place: int) -> SGDState:
    """Return the state with a factor that has no levels yet inserted at this place."""
    state.counters["due"] = 0
    block = FIRST_FACTOR + place
    return state._replace(
        levels=np.insert(state.levels, place, 0),
        unseen=np.insert(state.unseen, place, 0, axis=0),
        multiplier_extents=np.insert(state.multiplier_extents, place, 0),
        blocks=np.insert(state.blocks, block, SGDState.blank(1, 1, 0, 4).blocks[..., 0], axis=2),
        centers=np.insert(state.centers, block, 0, axis=1),
        owners=state.owners + (state.owners >= block),
    )


def with_labels(state: SGDState, old: Loss, new: Loss) -> SGDState:
    """Return the state for a new loss: the other of two labels has become the positive one, or there are more."""
    if new.outputs == old.outputs:
        state.calibration["intercept"] *= -1
        state.calibration["by_margin"] *= -1
        return _scale_outputs(state, np.array([-1.0]))
    kept = np.minimum(np.arange(new.outputs), old.outputs - 1)
    factors = (np.arange(new.outputs) < max(2, old.outputs)).astype(float)
    if old.outputs == 1:
        factors[:2] = [-0.5, 0.5] if old.parameter else [0.5, -0.5]
    state = state._replace(
        dense=state.dense.take(kept, 0),
        along=state.along.take(kept, 0),
        sparse=state.sparse.take(kept, 1),
        unseen=state.unseen.take(kept, 1),
        centers=state.centers.take(kept, 0),
    )
    state.counters["due"] = state.tail.sizes[:] = 0
    state.sparse[:, factors == 0, SQUARES] = 0
    for field in (SQUARES, CURVATURES):
        state.dense[factors == 0, field] = state.along[factors == 0, field] = 0
    return _scale_outputs(state, factors)


def _scale_outputs(state: SGDState, factors: Array) -> SGDState:
    """Multiply each output's weights by its factor, in place, and return the state."""
    state.unseen[:] *= factors
    state.centers[:] *= factors[:, None]
    for field in (VALUE, AVERAGE, EXTRA, PENDING):
        state.dense[:, field] *= factors[:, None]
        state.along[:, field] *= factors[:, None]
        state.sparse[:, :, field : field + 1] *= factors[:, None]
    return state
