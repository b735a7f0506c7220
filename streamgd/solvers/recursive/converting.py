"""Converts between the triangles of the rule newton and a `Summary`, which holds the same knowledge as a quadratic.

So events can carry on from a fit to files, and the other way round. It also reads coefficients and counts off a state.
"""

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.batches.buffers import grow_rows, zeros
from streamgd.core.arrays import Array
from streamgd.solvers.interface.solver import Solver
from streamgd.solvers.prior.blocks import BlockKind, curve_blocks
from streamgd.solvers.prior.shrinkage import Reason, Shrinkage
from streamgd.solvers.recursive import triangle
from streamgd.solvers.recursive.state import (
    COUNT,
    EXTENT,
    INTERCEPT_AT,
    MASS,
    PRECISION,
    RIDGE,
    SCALE,
    SQUARES,
    TARGET_AT,
    NewtonState,
    most_positions,
    weak_precision,
)
from streamgd.solvers.sgd.kernel.outliers import USUAL_EXTENT
from streamgd.solvers.statistics import TOTAL
from streamgd.solvers.sums.quadratic import CURVATURE, LOSS, MISTAKES, ROW_WEIGHT, ROWS, SQUARED_GRADIENT, Quadratic
from streamgd.solvers.warm_start.summary import Summary
from streamgd.solvers.weights import CENTER, INVERSE

_ALIASED = 1e-5  # a pivot below this share of one row's information adds no rank
_ROUNDING = 1e-14  # of the largest eigenvalue


def positions(state: NewtonState, size: int) -> Array:
    """Return the positions of the intercept, the dense features and `size` indexed ones, with 0 for none."""
    return np.concatenate([[INTERCEPT_AT], state.dense_at[1:], grow_rows(state.indexed_at[:size].copy(), size)])


def coefficients_of(state: NewtonState, size: int) -> Array:
    """Return the coefficients of the fit that predicts, by feature and output, on numbers less their origin."""
    [counters] = state.counters
    coefficients = zeros(state.pivots.shape[1:])
    for packed, own in zip(state.triangles[counters["leader"]], coefficients, strict=True):
        triangle.solve_triangle(packed, own, counters["used"])
    coefficients[:, TARGET_AT] = 0
    coefficients[:, INTERCEPT_AT] += counters["correction"]
    return np.ascontiguousarray(coefficients.T[positions(state, size)])


def counts_of(state: NewtonState, size: int) -> Array:
    """Return for each feature index the weight of the rows that have had it."""
    at = positions(state, size)[len(state.dense_at) :]
    return np.where(at > 0, state.features[MASS, at], 0.0)


def dispersion_of(state: NewtonState) -> tuple[float | None, float]:
    """Return the dispersion of a total_curvature row, once there are rows enough, and that row's weight."""
    [counters] = state.counters
    pivots, features = state.pivots[counters["leader"], 0], state.features[:, INTERCEPT_AT : counters["used"]]
    rank = np.count_nonzero(pivots[INTERCEPT_AT : counters["used"]] * features[COUNT] > _ALIASED * features[SQUARES])
    weight = features[MASS, 0] / features[COUNT, 0] if features[COUNT, 0] else 1.0
    # Under a prior the pivot includes the penalty, which makes up for what the coefficients have fitted.
    degrees_of_freedom = state.remembered[counters["leader"]] - (1 if counters["shrunk"] else rank)
    return pivots[TARGET_AT] / (weight * degrees_of_freedom) if degrees_of_freedom >= 1 else None, weight


def rows_of(state: NewtonState) -> int:
    """Return how many rows have been learned."""
    return int(state.features[COUNT, INTERCEPT_AT])


def curve_variances(summary: Summary, layout: Layout) -> Array:
    """Return the variances of all curves in one array."""
    variances = summary.shrinkage.variances
    return np.concatenate([np.zeros(0), *(variances.get(block.name, ()) for block in curve_blocks(layout))])


def curve_shrinkage(variances: Array, layout: Layout) -> Shrinkage:
    """Return the curves' prior, given the array that `curve_variances` has made of it."""
    own = {}
    for block in curve_blocks(layout) if len(variances) else ():
        assert block.components is not None
        own[block.name], variances = np.split(variances, [len(block.components)])
    return Shrinkage(dict.fromkeys(own, Reason.CURVE), own)


def quadratic_of(state: NewtonState, summary: Summary, layout: Layout, matrix: bool) -> Quadratic:
    """Return the loss of the rows that have been learned. Only for one output can it have the `matrix`.

    The triangles hold the weak prior and that of curves as if they were rows, so these are taken out again.
    """
    [counters], loss, statistics = state.counters, summary.objective.loss, summary.statistics
    pivots, coefficients = state.pivots[counters["leader"]], summary.coefficients
    quadratic, at = Quadratic.empty(coefficients, 0), positions(state, layout.size)
    without_prior = counters["leader"] + state.triangles_in_use - len(state.retention)
    for k, packed in enumerate(state.triangles[without_prior]):
        rows = triangle.unpack(packed, counters["used"])
        rows[:, TARGET_AT] = 0
        # Not by BLAS, whose threads would spin for a tenth of a second while further events are learned.
        curvature = np.einsum("ij,ik->jk", rows, rows * state.pivots[without_prior, k, : len(rows), None])
        curvature -= np.diag(state.features[RIDGE, : len(rows)])
        quadratic.diagonal[:, k] = np.maximum(curvature[at, at], 0)
    if matrix:
        curves = summary.prior(layout).matrix()
        quadratic.matrix = curvature[np.ix_(at, at)] - curves
        quadratic.diagonal[:, 0] = np.maximum(np.diag(quadratic.matrix), 0)
        ridges = state.features[RIDGE, at] + state.features[PRECISION, at]
        quadratic.gradient[:] = -ridges[:, None] * coefficients - curves @ coefficients
    share = statistics.rows / (state.remembered[counters["leader"]] or 1)  # as if it had forgotten none
    if loss.quadratic:
        total_curvature = 2 * statistics.weight
    else:
        total_curvature = quadratic.diagonal[0].sum() * share or statistics.weight
    squares = max(0.0, pivots[0, TARGET_AT] + float(np.vdot(quadratic.gradient, coefficients))) * share
    quadratic.totals[[ROWS, ROW_WEIGHT, LOSS, CURVATURE]] = (
        statistics.rows,
        statistics.weight,
        squares / 2,
        total_curvature,
    )
    quadratic.totals[SQUARED_GRADIENT] = total_curvature * (
        1 if loss.classifies else squares / (statistics.weight or 1)
    )
    quadratic.totals[MISTAKES] = statistics.weight
    return quadratic


def can_follow(solver: Solver, layout: Layout) -> bool:
    """Return whether the rule newton can carry on from a solver. It has no prior for new levels of a large block."""
    size, objective = layout.width + layout.size, solver.objective
    if size >= most_positions(objective.loss.outputs) - 1 or objective.is_penalised:
        return False
    summary = solver.summary(layout)
    prior, rows = summary.prior(layout), summary.rows
    open_ended = any(
        b.kind in (BlockKind.WORDS, BlockKind.ENTRIES) or (b.kind is BlockKind.LEVELS and b.is_large)
        for b in prior.shrunk
    )
    return bool(rows and rows.whole and rows.weight and len(rows.coefficients) == size and not open_ended)


def from_summary(summary: Summary, layout: Layout) -> NewtonState:
    """Return the state that carries on from a summary. Its coefficients stay as they are, reference levels too."""
    statistics, loss, basis, quadratic = summary.statistics, summary.objective.loss, summary.basis, summary.rows
    assert quadratic
    size, outputs = quadratic.coefficients.shape
    coefficients, prior = basis.unmixed(summary.coefficients), summary.prior(layout)
    state = NewtonState.blank(layout.width, outputs, (np.inf,))
    masses = np.append(statistics.moments[TOTAL], grow_rows(statistics.counts, layout.size)[: layout.size])
    standard = statistics.scaling(centered=True, standardized=True)
    spreads = np.divide(1, standard[INVERSE], where=standard[INVERSE] > 0, out=np.zeros(layout.width))
    shifts = np.abs(standard[CENTER] - np.append(statistics.origin[0], basis.origin[1:]))
    sizes = np.append(np.hypot(spreads, shifts), np.ones(layout.size))
    extents = np.append(USUAL_EXTENT * spreads + shifts, np.zeros(layout.size))
    state.features[[COUNT, EXTENT], TARGET_AT] = statistics.rows, extents[0]
    sizes[0] = extents[0] = summary.objective.intercept
    # A point of a curve that no row has come near has a weight from its neighbours.
    known = (masses * sizes != 0) | prior.in_curves
    kept = np.append(0, 1 + np.flatnonzero(known[1:]))
    at, used = np.zeros(size, np.int64), 1 + len(kept)
    at[kept] = np.arange(INTERCEPT_AT, used)
    rows = np.where(masses > 0, masses * statistics.rows / statistics.weight, 1)
    ridges = weak_precision(loss) * statistics.weight / statistics.rows * sizes**2
    ridges[0] = weak_precision(loss, intercept=True) * statistics.weight / statistics.rows
    shrinking = prior.ridge[:, 0] / np.append(prior.frame.inverse[:, 0], np.ones(layout.size)) ** 2
    ridges = np.where(shrinking > 0, shrinking, ridges)
    state.features[: RIDGE + 1, at[kept]] = np.array([rows, masses, masses * sizes**2, extents, ridges])[:, kept]
    state.features[SCALE, at[kept]] = sizes[kept] ** 2
    state.counters["finds_prior"] = False
    for factor, unseen in enumerate(summary.unseen):
        levels = layout.width + layout.groups[factor]
        levels = levels[at[levels] > 0]
        if len(levels):
            average = np.average(coefficients[levels], axis=0, weights=masses[levels])
            state.factors[at[levels]] = factor
            state.shifts[:, at[levels]] = (unseen - average)[:, None]
    state.dense_at[1:] = at[1 : layout.width]
    state.counters["used"], state.counters["step"], state.remembered[0] = used, summary.step, statistics.rows
    _fill_triangles(state, summary, layout, kept, ridges)
    return state._replace(indexed_at=at[layout.width :].copy())


def _fill_triangles(state: NewtonState, summary: Summary, layout: Layout, kept: Array, ridges: Array) -> None:
    """Give the triangles a summary's coefficients and curvature, as made-up rows, for the features that are `kept`."""
    basis, quadratic, prior, loss = summary.basis, summary.rows, summary.prior(layout), summary.objective.loss
    assert quadratic
    size, outputs = quadratic.coefficients.shape
    coefficients, used = basis.unmixed(summary.coefficients), 1 + len(kept)
    to_basis, curvature = basis.mixed(np.eye(size))[:, kept], quadratic.hessian().copy()
    for block, precision in prior.curves:
        for k in range(outputs):
            curvature[np.ix_(block.features * outputs + k, block.features * outputs + k)] += precision
    roughness = 2 * prior.penalty(summary.coefficients)
    for k, (packed, pivots) in enumerate(zip(state.triangles[0], state.pivots[0], strict=True)):
        packed[[triangle.start_of(p) for p in range(INTERCEPT_AT, used)]] = coefficients[kept, k]
        pivots[INTERCEPT_AT:used] = ridges[kept]
        roots = _root(curvature[k::outputs, k::outputs]) @ to_basis
        rows = np.column_stack([roots @ coefficients[kept, k], roots])
        triangle.rotate_rows(packed, pivots, rows, np.ones(len(rows)), zeros(pivots.shape))
        pearson = quadratic.totals[SQUARED_GRADIENT] / quadratic.totals[CURVATURE] * quadratic.weight
        pivots[TARGET_AT] = 2 * quadratic.loss * quadratic.weight + roughness if loss.quadratic else pearson


def _root(matrix: Array) -> Array:
    """Return rows A with A' A = matrix, leaving out the directions that are only rounding error."""
    scale = np.sqrt(np.maximum(np.diag(matrix), 1e-300))
    values, vectors = np.linalg.eigh(matrix / scale / scale[:, None] * (np.diag(matrix) > 0))
    real = values > _ROUNDING * values[-1]
    return np.asarray((vectors[:, real] * np.sqrt(values[real])).T * scale)
