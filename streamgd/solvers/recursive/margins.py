"""What the fits predict, and how sure they are."""

import math

from streamgd.batches.batch import OFFSET, TARGET, Batch
from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel, reference, spans, total
from streamgd.objective.losses import MARGIN
from streamgd.solvers.recursive.state import (
    COUNT,
    FIRST_FREE,
    INTERCEPT_AT,
    MASS,
    Columns,
    Context,
    Room,
    Settings,
    State,
)
from streamgd.solvers.recursive.triangle import leverage, rotate, solve
from streamgd.solvers.statistics import mean_and_variance
from streamgd.solvers.weights import CENTER, expand


@helper
def used_of(c: Context) -> int:
    return int(c.state.counters[0].used)


@helper
def mean_weight_of(c: Context) -> float:
    return float(c.state.features[MASS, INTERCEPT_AT] / c.state.features[COUNT, INTERCEPT_AT])


@helper
def update_theta(c: Context, fit: int) -> None:
    """Least squares learns without its coefficients, so they are found only when they are asked for."""
    if not c.room.solved[fit]:
        for k in range(c.room.theta.shape[1]):
            solve(c.state.triangles[fit, k], c.room.theta[fit, k], used_of(c))
        c.room.solved[fit] = 1


@helper
def margin_of(c: Context, fit: int, k: int) -> float:
    theta, x = c.room.theta[fit, k], c.room.x
    products = 0.0
    for j in spans(0, used_of(c)):
        products += theta[j] * x[j]
    return float(total(products))


@helper
def copy_row(c: Context) -> None:
    for j in spans(0, used_of(c)):
        c.room.spare[j] = c.room.x[j]


@helper
def leverage_of(c: Context, fit: int, k: int) -> float:
    copy_row(c)
    return leverage(c.state.triangles[fit, k], c.state.pivots[fit, k], c.room.spare, used_of(c))


@helper
def unit_row(c: Context, position: int) -> None:
    """Make `spare` the row that has only this feature, and a target of 0."""
    for j in spans(0, position + 1):
        c.room.spare[j] = 0.0
    c.room.spare[position] = 1.0


@helper
def variance_of(c: Context, fit: int, k: int, position: int) -> float:
    """Return the variance of a coefficient, over the dispersion."""
    unit_row(c, position)
    return leverage(c.state.triangles[fit, k], c.state.pivots[fit, k], c.room.spare, position + 1)


@helper
def add_precision(c: Context, fit: int, position: int, precision: float) -> None:
    """Draw a coefficient towards 0."""
    c.room.solved[fit] = 0
    for k in range(c.state.pivots.shape[1]):
        unit_row(c, position)
        rotate(c.state.triangles[fit, k], c.state.pivots[fit, k], c.room.spare, position + 1, precision)


@helper
def position_of(c: Context, index: int) -> int:
    return int(c.state.indexed_at[index]) if 0 <= index < len(c.state.indexed_at) else 0


@helper
def place(c: Context, batch: Batch, i: int) -> tuple[int, int]:
    """Put a row into `x`. Returns how many indexed features it has, and how many of all lack a position."""
    x, row = c.room.x, c.room.row
    count = expand(batch, i, c.columns.scaling, row)
    for j in spans(0, len(x)):
        x[j] = 0.0
    x[INTERCEPT_AT] = c.settings.intercept
    lacking = 0
    for j in range(1, len(row.z)):
        x[c.state.dense_at[j]] = row.z[j]
        lacking += row.z[j] != 0 and not c.state.dense_at[j]
    for a in range(count):
        position = position_of(c, row.active[a])
        x[position] += row.amounts[a]
        lacking += row.active[a] >= 0 and not position and row.amounts[a] != 0
    x[0] = 0.0
    return count, lacking


@helper
def _place_to_predict(c: Context, batch: Batch) -> int:
    """An unseen level is the average one, and a number that was never missing its mean. Counts those levels.

    `out[MARGIN]` gets their shifts.
    """
    state, x, row = c.state, c.room.x, c.room.row
    place(c, batch, 0)
    for j in range(1, len(row.z)):
        if math.isnan(batch.values[0, TARGET + j]) and state.dense_at[j] and not position_of(c, batch.flags[j]):
            mean, _ = mean_and_variance(c.columns.origin, c.columns.moments, j)
            x[state.dense_at[j]] = mean - c.columns.scaling[CENTER, j]
    unseen = 0
    for k in range(len(state.shifts)):
        c.room.out[MARGIN, k] = 0.0
    for factor in range(batch.levels.shape[1]):
        if position_of(c, row.active[factor]):
            continue
        unseen += 1
        mass = 0.0
        for p in range(FIRST_FREE, used_of(c)):
            mass += state.features[MASS, p] * (state.factors[p] == factor)
        for p in range(FIRST_FREE, used_of(c)):
            if state.factors[p] == factor:
                x[p] = row.amounts[factor] * state.features[MASS, p] / mass
                for k in range(len(state.shifts)):
                    c.room.out[MARGIN, k] += x[p] * state.shifts[k, p]
    return unseen


@kernel
def first_margins(batch: Batch, out: Array, settings: Settings, columns: Columns, state: State, room: Room) -> float:
    c = reference(Context(reference(settings), reference(columns), reference(state), reference(room)))
    counters = state.counters[0]
    _place_to_predict(c, batch)
    update_theta(c, counters.leader)
    for k in range(len(out)):
        out[k] = batch.values[0, OFFSET] + counters.correction + room.out[MARGIN, k] + margin_of(c, counters.leader, k)
    return float(out[0])


@kernel
def first_leverage(
    batch: Batch, unseen: Array, settings: Settings, columns: Columns, state: State, room: Room
) -> float:
    c = reference(Context(reference(settings), reference(columns), reference(state), reference(room)))
    unseen[0] = _place_to_predict(c, batch)
    return leverage_of(c, state.counters[0].leader, 0)


@kernel
def coefficients(triangle: Array, theta: Array, used: int) -> None:
    solve(triangle, theta, used)
