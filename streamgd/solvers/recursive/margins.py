"""The kernels that predict one row under the rule newton, and the helpers that all its kernels share.

`place_row` puts a row into `scratch.x`, by position. The other helpers then speak of that row.
"""

import math

from streamgd.batches.batch import OFFSET, TARGET, Batch
from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel, reference, spans, total
from streamgd.objective.losses import MARGIN, row_loss
from streamgd.solvers.recursive.state import (
    COUNT,
    FIRST_FREE,
    INTERCEPT_AT,
    MASS,
    Context,
    DenseColumns,
    NewtonScratch,
    NewtonSettings,
    NewtonState,
)
from streamgd.solvers.recursive.triangle import leverage, rotate, solve
from streamgd.solvers.statistics import mean_and_variance
from streamgd.solvers.weights import CENTER, expand


@helper
def positions_used(c: Context) -> int:
    """Return how many positions are taken, with those of the target and the intercept."""
    return int(c.state.counters[0].used)


@helper
def mean_weight_of(c: Context) -> float:
    """Return the mean weight of the rows that have been learned."""
    return float(c.state.features[MASS, INTERCEPT_AT] / c.state.features[COUNT, INTERCEPT_AT])


@helper
def solve_if_stale(c: Context, fit: int) -> None:
    """Bring a fit's coefficients up to date. Least squares learns without them, so they are found only on demand."""
    if not c.scratch.solved[fit]:
        for k in range(c.scratch.coefficients.shape[1]):
            solve(c.state.triangles[fit, k], c.scratch.coefficients[fit, k], positions_used(c))
        c.scratch.solved[fit] = 1


@helper
def margin_of(c: Context, fit: int, k: int) -> float:
    """Return the margin that output k of a solved fit gives the placed row, without its offset."""
    coefficients, x = c.scratch.coefficients[fit, k], c.scratch.x
    products = 0.0
    for j in spans(0, positions_used(c)):
        products += coefficients[j] * x[j]
    return float(total(products))


@helper
def copy_to_spare(c: Context) -> None:
    """Copy the placed row into `spare`, where it may be used up."""
    for j in spans(0, positions_used(c)):
        c.scratch.spare[j] = c.scratch.x[j]


@helper
def leverage_of(c: Context, fit: int, k: int) -> float:
    """Return x' inverse(curvature) x for the placed row x: the variance of its margin, over the dispersion."""
    copy_to_spare(c)
    return leverage(c.state.triangles[fit, k], c.state.pivots[fit, k], c.scratch.spare, positions_used(c))


@helper
def unit_to_spare(c: Context, position: int) -> None:
    """Make `spare` the row that has a 1 in this position, and 0 for the rest and for the target."""
    for j in spans(0, position + 1):
        c.scratch.spare[j] = 0.0
    c.scratch.spare[position] = 1.0


@helper
def variance_of(c: Context, fit: int, k: int, position: int) -> float:
    """Return the variance of a coefficient, over the dispersion."""
    unit_to_spare(c, position)
    return leverage(c.state.triangles[fit, k], c.state.pivots[fit, k], c.scratch.spare, position + 1)


@helper
def add_precision(c: Context, fit: int, position: int, precision: float) -> None:
    """Add to the precision of a prior that draws a coefficient towards 0, as a made-up row of that weight."""
    c.scratch.solved[fit] = 0
    for k in range(c.state.pivots.shape[1]):
        unit_to_spare(c, position)
        rotate(c.state.triangles[fit, k], c.state.pivots[fit, k], c.scratch.spare, position + 1, precision)


@helper
def position_of(c: Context, index: int) -> int:
    """Return the position of a feature index, or 0 if it has none."""
    return int(c.state.indexed_at[index]) if 0 <= index < len(c.state.indexed_at) else 0


@helper
def place_row(c: Context, batch: Batch, i: int) -> tuple[int, int]:
    """Put row i into `x`. Return how many indexed features it has, and how many of all its features lack a position."""
    x, row = c.scratch.x, c.scratch.row
    count = expand(batch, i, c.columns.scaling, row)
    for j in spans(0, len(x)):
        x[j] = 0.0
    x[INTERCEPT_AT] = c.settings.intercept
    unplaced = 0
    for j in range(1, len(row.z)):
        x[c.state.dense_at[j]] = row.z[j]
        unplaced += row.z[j] != 0 and not c.state.dense_at[j]
    for a in range(count):
        position = position_of(c, row.active[a])
        x[position] += row.amounts[a]
        unplaced += row.active[a] >= 0 and not position and row.amounts[a] != 0
    x[0] = 0.0
    return count, unplaced


@helper
def _place_to_predict(c: Context, batch: Batch) -> int:
    """Place the batch's first row for a prediction, and return how many of its levels are unseen.

    An unseen level counts as the average one, and `out[MARGIN]` gets its shift. A missing number counts as the mean if
    its column has never been missing before.
    """
    state, x, row = c.state, c.scratch.x, c.scratch.row
    place_row(c, batch, 0)
    for j in range(1, len(row.z)):
        if math.isnan(batch.values[0, TARGET + j]) and state.dense_at[j] and not position_of(c, batch.flags[j]):
            mean, _ = mean_and_variance(c.columns.origin, c.columns.moments, j)
            x[state.dense_at[j]] = mean - c.columns.scaling[CENTER, j]
    unseen = 0
    for k in range(len(state.shifts)):
        c.scratch.out[MARGIN, k] = 0.0
    for factor in range(batch.levels.shape[1]):
        if position_of(c, row.active[factor]):
            continue
        unseen += 1
        mass = 0.0
        for p in range(FIRST_FREE, positions_used(c)):
            mass += state.features[MASS, p] * (state.factors[p] == factor)
        for p in range(FIRST_FREE, positions_used(c)):
            if state.factors[p] == factor:
                x[p] = row.amounts[factor] * state.features[MASS, p] / mass
                for k in range(len(state.shifts)):
                    c.scratch.out[MARGIN, k] += x[p] * state.shifts[k, p]
    return unseen


@kernel
def first_margins(
    batch: Batch,
    out: Array,
    settings: NewtonSettings,
    columns: DenseColumns,
    state: NewtonState,
    scratch: NewtonScratch,
) -> float:
    """Write the margins of the batch's first row into `out`, and return the first."""
    c = reference(Context(reference(settings), reference(columns), reference(state), reference(scratch)))
    counters = state.counters[0]
    _place_to_predict(c, batch)
    solve_if_stale(c, counters.leader)
    for k in range(len(out)):
        out[k] = (
            batch.values[0, OFFSET] + counters.correction + scratch.out[MARGIN, k] + margin_of(c, counters.leader, k)
        )
    return float(out[0])


@kernel
def first_leverage(
    batch: Batch,
    unseen: Array,
    settings: NewtonSettings,
    columns: DenseColumns,
    state: NewtonState,
    scratch: NewtonScratch,
) -> float:
    """Return the leverage of the batch's first row, and write the number of its unseen levels into `unseen`."""
    c = reference(Context(reference(settings), reference(columns), reference(state), reference(scratch)))
    unseen[0] = _place_to_predict(c, batch)
    return leverage_of(c, state.counters[0].leader, 0)


@helper
def triangles_in_use(c: Context) -> int:
    """Return `NewtonState.triangles_in_use`, which a kernel cannot call."""
    return len(c.state.retention) * (2 if c.state.counters[0].shrunk else 1)


@helper
def predict_row(c: Context, values: Array, fit: int) -> float:
    """Return the placed row's loss under a fit, and leave its margins and derivatives in `out`."""
    solve_if_stale(c, fit)
    for k in range(c.scratch.out.shape[1]):
        c.scratch.out[MARGIN, k] = values[OFFSET] + margin_of(c, fit, k)
    return row_loss(c.settings.loss, values[TARGET], c.scratch.out)


@helper
def loss_at(c: Context, margin: float, y: float) -> float:
    """Return the loss of one margin for the target y, and leave its derivatives in `single`."""
    c.scratch.single[MARGIN, 0] = margin
    return row_loss(c.settings.single_loss, y, c.scratch.single)
