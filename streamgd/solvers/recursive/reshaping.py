"""Adapts the state of the rule newton to a new column, label, scale or memory, and keeps what it has learned."""

import numpy as np

from streamgd.batches.buffers import zeros
from streamgd.core.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.solvers.recursive import triangle
from streamgd.solvers.recursive.state import (
    COUNT,
    EXTENT,
    INTERCEPT_AT,
    LAST,
    MEAN,
    PRECISION,
    RIDGE,
    SCALE,
    SQUARES,
    NewtonState,
)

_SHARED = ("counters", "features", "factors", "first_rows", "dense_at", "indexed_at")


def _like(state: NewtonState, outputs: int, memories: tuple[float, ...]) -> NewtonState:
    """Return a state with blank fits for these outputs and memories, which shares this one's positions and counters."""
    return NewtonState.blank(0, outputs, memories)._replace(**{name: getattr(state, name) for name in _SHARED})


def with_memories(state: NewtonState, memories: tuple[float, ...]) -> NewtonState:
    """Return a state whose fits have these memories. Each starts from the leader, less what is beyond its memory."""
    new, leader = _like(state, state.pivots.shape[1], memories), state.counters["leader"][0]
    if np.array_equal(new.retention, state.retention):
        return state
    new.shifts[:] = state.shifts
    sources = np.repeat([leader, len(state.retention) + leader], len(memories))
    new.triangles[:] = state.triangles[sources]
    new.triangles[:, 0, triangle.start_of(INTERCEPT_AT)] += state.counters["correction"]
    new.remembered[:] = np.minimum(state.remembered[leader], np.add(memories, 1) / 2)
    shares = new.remembered / state.remembered[leader] if state.remembered[leader] else np.ones(len(memories))
    new.pivots[:] = state.pivots[sources] * np.tile(shares, 2)[:, None, None]
    new.counters["leader"] = new.counters["correction"] = 0
    return new


def with_labels(state: NewtonState, old: Loss, new: Loss, memories: tuple[float, ...]) -> NewtonState:
    """Return the state for a new loss: the other of two labels has become positive, or there are more classes.

    A new class has only its prior. The old state is used up.
    """
    used = int(state.counters["used"][0])
    targets = [triangle.start_of(position) for position in range(INTERCEPT_AT, used)]
    if new.outputs == old.outputs:
        state.triangles[:, :, targets] *= -1
        state.shifts[:] *= -1
        return state
    wider, known, packed = _like(state, new.outputs, memories), max(2, old.outputs), triangle.start_of(used)
    wider.triangles[:, :known, :packed] = state.triangles[:, :, :packed]
    wider.pivots[:, :known, :used] = state.pivots[:, :, :used]
    wider.pivots[:, known:, :used] = state.features[RIDGE, :used]
    if old.outputs == 1:
        wider.triangles[:, :2, targets] *= np.array([[-0.5], [0.5]] if old.parameter else [[0.5], [-0.5]])
    wider.triangles[:, known:, targets[0]] = -np.log1p(np.tile(state.remembered, 2))[:, None]
    wider.counters["due"] = 0
    return wider._replace(remembered=state.remembered, scores=state.scores)


def rescale(state: NewtonState, positions: Array, factors: Array) -> None:
    """Change the state as if the features in these positions had been divided by the factors in all rows so far."""
    used = int(state.counters["used"][0])
    by_position = np.ones(used)
    by_position[positions] = np.where(positions > 0, factors, 1)
    rows, columns = np.tril_indices(used)
    state.triangles[:, :, triangle.packed_indices(used)] *= by_position[rows] / by_position[columns]
    state.pivots[:, :, :used] /= by_position**2
    state.features[[SQUARES, RIDGE, PRECISION, SCALE], :used] /= by_position**2
    state.features[[EXTENT, MEAN, LAST], :used] /= by_position


def add_constant(state: NewtonState, factor: int, prior: float) -> int:
    """Add a feature that has been 1 in all rows so far, with this weak prior, and return its position."""
    position = int(state.counters["used"][0])
    state.counters["used"] += 1
    state.factors[position] = factor
    features = state.features[:, position]
    features[:] = state.features[:, INTERCEPT_AT]
    features[RIDGE] = prior * features[SQUARES] / features[COUNT]
    features[[SCALE, MEAN, LAST]] = 1, 0.5, 1
    for fit, k in np.ndindex(state.triangles_in_use, state.pivots.shape[1]):
        packed, pivots = state.triangles[fit, k], state.pivots[fit, k]
        rows, weights = triangle.unpack(packed, position + 1), pivots[: position + 1].copy()
        rows[:position, position] = rows[:position, INTERCEPT_AT]
        weights[position] = features[RIDGE]
        packed[triangle.packed_indices(position + 1)] = np.eye(position + 1)[np.tril_indices(position + 1)]
        pivots[:] = 0
        triangle.rotate_rows(packed, pivots, rows[::-1].copy(), weights[::-1].copy(), zeros(pivots.shape))
    return position
