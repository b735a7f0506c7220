"""The prior that a new model starts under, until it has ten rows for each weight.

A coefficient has the variance v / scale, where v belongs to its block: a factor, or all other features together.
The rows choose v by MacKay's update, with the dispersion s and the degrees of freedom edf:

    v = (sum(scale * beta^2) + 2 u) / (edf + 2)        precision = s * scale / v

For a block, u is the v of all blocks together. For that, it is the value at which the features explain as much as the
noise does, or under a link variance the margin a standard deviation of 2.

Taking a prior out of a triangle would cost digits. So meanwhile each fit has a twin that holds the rows alone.
"""

from streamgd.jit import helper
from streamgd.solvers.recursive.margins import (
    add_precision,
    mean_weight_of,
    positions_used,
    solve_if_stale,
    variance_of,
)
from streamgd.solvers.recursive.state import (
    COUNT,
    FIRST_FREE,
    INTERCEPT_AT,
    PRECISION,
    RIDGE,
    SCALE,
    STRENGTH,
    TARGET_AT,
    Context,
)
from streamgd.solvers.recursive.triangle import start_of

ROWS_FOR_A_WEIGHT = 10  # with more, shrinking gains little
_TRUST = 2.0  # the degrees of freedom that u counts for
_GROWTH = 1 / 8  # of the rows, between two updates
_ROUNDING = 1e-24  # of a squared target
_LINK_VARIANCE = 4.0  # of the margin, before the rows have said anything
_FEW_ROWS = 4  # a scale from so few cannot be trusted


@helper
def wants_prior(c: Context) -> bool:
    """Return whether the model, with its next row, still has too few rows to do without this prior."""
    rows = c.state.counters[0].information + 1
    return bool(c.settings.shrinks and rows < ROWS_FOR_A_WEIGHT * (positions_used(c) - FIRST_FREE))


@helper
def update_prior(c: Context) -> None:
    """Bring the prior up to date for the row that is about to be learned."""
    state, counters, fits = c.state, c.state.counters[0], len(c.state.retention)
    wanted = wants_prior(c)
    if wanted and not counters.shrunk:
        _copy_fits(c, 0, fits)
        counters.due = 0
    elif counters.shrunk and not wanted:
        _copy_fits(c, fits, 0)
        for p in range(positions_used(c)):
            state.features[PRECISION, p] = 0.0
    counters.shrunk = wanted
    if not wanted:
        return
    counters.due -= 1
    if counters.due <= 0:
        counters.due = int(_GROWTH * state.remembered[0])
        _update_strengths(c)
        _copy_fits(c, fits, 0)
        for p in range(FIRST_FREE, positions_used(c)):
            _add_to_fits(c, p)
    for p in range(FIRST_FREE, positions_used(c)):
        if not state.features[PRECISION, p]:
            state.features[STRENGTH, p] = _strength_for_new(c, p)
            _add_to_fits(c, p)


@helper
def _copy_fits(c: Context, source: int, to: int) -> None:
    """Copy the triangles of all fits, from those that start at `source` to those that start at `to`."""
    triangles, pivots = c.state.triangles, c.state.pivots
    for fit in range(len(c.state.retention)):
        c.scratch.solved[to + fit] = 0
        for k in range(pivots.shape[1]):
            for j in range(start_of(positions_used(c))):
                triangles[to + fit, k, j] = triangles[source + fit, k, j]
            for j in range(positions_used(c)):
                pivots[to + fit, k, j] = pivots[source + fit, k, j]


@helper
def _add_to_fits(c: Context, position: int) -> None:
    """Put a feature's prior into every fit, with the precision strength * scale.

    A scale from two or three rows may be far too small by chance, so with so few the precision is raised.
    """
    features = c.state.features
    caution = 1 + (_FEW_ROWS / features[COUNT, INTERCEPT_AT]) ** 8
    features[PRECISION, position] = features[STRENGTH, position] * features[SCALE, position] * caution
    for fit in range(len(c.state.retention)):
        add_precision(c, fit, position, features[PRECISION, position])


@helper
def _strength_for_new(c: Context, position: int) -> float:
    """Return the strength of an earlier feature of the same block, or else that of all blocks together."""
    p = position - 1
    while p > INTERCEPT_AT and c.state.factors[p] != c.state.factors[position]:
        p -= 1
    return float(c.state.features[STRENGTH, p])


@helper
def _dispersion(c: Context) -> float:
    """Return the first fit's dispersion, or 0 while the target has not varied."""
    if c.state.remembered[0] <= 1:
        return 0.0
    if c.settings.classifies:
        return mean_weight_of(c)
    dispersion = c.state.pivots[0, 0, TARGET_AT] / (c.state.remembered[0] - c.settings.intercept)
    dispersion = min(dispersion, c.settings.most_dispersion * mean_weight_of(c))
    return float(dispersion) if dispersion > _ROUNDING * mean_weight_of(c) * c.columns.origin[0] ** 2 else 0.0


@helper
def _update_strengths(c: Context) -> None:
    """Take one step of MacKay's update, on the fit with the longest memory. A strength is s / v."""
    state, features, used, dispersion = c.state, c.state.features, positions_used(c), _dispersion(c)
    squares, freedoms = c.scratch.shares[0], c.scratch.shares[1]
    solve_if_stale(c, 0)
    all_squares = all_freedom = size = 0.0
    for p in range(FIRST_FREE, used):
        # The scale that the coefficient was fitted under. With the present one, its noise would inflate v.
        scale = features[PRECISION, p] / features[STRENGTH, p] if features[PRECISION, p] else features[SCALE, p]
        squares[p] = freedoms[p] = 0.0
        for k in range(state.pivots.shape[1]):
            if not dispersion:
                break
            squares[p] += scale * c.scratch.coefficients[0, k, p] ** 2 / dispersion
            freedoms[p] += max(0.0, 1 - (features[PRECISION, p] + features[RIDGE, p]) * variance_of(c, 0, k, p))
        all_squares += squares[p]
        all_freedom += freedoms[p]
        size += features[COUNT, p] / features[COUNT, INTERCEPT_AT] / 4  # a scale is four times a variance
    unit = 2 * mean_weight_of(c) if c.settings.identity_link else (dispersion or mean_weight_of(c)) / _LINK_VARIANCE
    overall = (all_squares + _TRUST / (unit * max(size, 0.25))) / (all_freedom + _TRUST)
    features[STRENGTH, INTERCEPT_AT] = 1 / overall  # the intercept has no such prior, so its place is free
    for p in range(FIRST_FREE, used):
        summed, freedom = _TRUST * overall, _TRUST
        for q in range(FIRST_FREE, used):
            if state.factors[q] == state.factors[p]:
                summed += squares[q]
                freedom += freedoms[q]
        features[STRENGTH, p] = freedom / summed
