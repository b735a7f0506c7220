"""The prior that a new model starts under, until it has ten rows for each weight.

A coefficient has the variance v / scale, where v belongs to its block: a factor, or all other features together.
The rows choose v by MacKay's update, with the dispersion s and the degrees of freedom edf:

    v = (sum(scale * beta^2) + 2 u) / (edf + 2)        precision = s * scale / v

For a block, u is the v of all blocks together. For that, it is the value at which the features explain as much as the
noise does, or under a link give the margin a standard deviation of 2.

Taking a prior out of a triangle would cost digits. So meanwhile each fit has a twin that holds the rows alone.
"""

from streamgd.jit import helper
from streamgd.solvers.recursive.margins import add_precision, mean_weight_of, update_theta, used_of, variance_of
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

ROWS_FOR_A_WEIGHT = 10
_TRUST = 2.0  # the degrees of freedom that u counts for
_GROWTH = 1 / 8  # of the rows, between two updates
_ROUNDING = 1e-24  # of a squared target
_LINK_VARIANCE = 4.0  # of the margin, before the rows have said anything
_FEW_ROWS = 4


@helper
def wants_prior(c: Context) -> bool:
    """Return whether the model, with its next row, still has too few rows to do without this prior."""
    rows = c.state.counters[0].information + 1
    return bool(c.settings.shrinks and rows < ROWS_FOR_A_WEIGHT * (used_of(c) - FIRST_FREE))


@helper
def follow_prior(c: Context) -> None:
    """Bring the prior up to date for the row that is about to be learned."""
    state, counters, fits = c.state, c.state.counters[0], len(c.state.kept)
    wanted = wants_prior(c)
    if wanted and not counters.shrunk:
        _copy_fits(c, 0, fits)
        counters.due = 0
    elif counters.shrunk and not wanted:
        _copy_fits(c, fits, 0)
        for p in range(used_of(c)):
            state.features[PRECISION, p] = 0.0
    counters.shrunk = wanted
    if not wanted:
        return
    counters.due -= 1
    if counters.due <= 0:
        counters.due = int(_GROWTH * state.evidence[0])
        _update_strengths(c)
        _copy_fits(c, fits, 0)
        for p in range(FIRST_FREE, used_of(c)):
            _apply(c, p)
    for p in range(FIRST_FREE, used_of(c)):
        if not state.features[PRECISION, p]:
            state.features[STRENGTH, p] = _strength_for_new(c, p)
            _apply(c, p)


@helper
def _copy_fits(c: Context, source: int, to: int) -> None:
    triangles, pivots = c.state.triangles, c.state.pivots
    for fit in range(len(c.state.kept)):
        c.room.solved[to + fit] = 0
        for k in range(pivots.shape[1]):
            for j in range(start_of(used_of(c))):
                triangles[to + fit, k, j] = triangles[source + fit, k, j]
            for j in range(used_of(c)):
                pivots[to + fit, k, j] = pivots[source + fit, k, j]


@helper
def _apply(c: Context, position: int) -> None:
    """A scale from two or three rows may be far too small by chance, and the next prediction then far out."""
    features = c.state.features
    caution = 1 + (_FEW_ROWS / features[COUNT, INTERCEPT_AT]) ** 8
    features[PRECISION, position] = features[STRENGTH, position] * features[SCALE, position] * caution
    for fit in range(len(c.state.kept)):
        add_precision(c, fit, position, features[PRECISION, position])


@helper
def _strength_for_new(c: Context, position: int) -> float:
    """Return that of another feature in the same block, or else that of all blocks, which the intercept holds."""
    p = position - 1
    while p > INTERCEPT_AT and c.state.factors[p] != c.state.factors[position]:
        p -= 1
    return float(c.state.features[STRENGTH, p])


@helper
def _dispersion(c: Context) -> float:
    """Return it, or 0 while the target has not varied."""
    if c.state.evidence[0] <= 1:
        return 0.0
    if c.settings.classifies:
        return mean_weight_of(c)
    dispersion = c.state.pivots[0, 0, TARGET_AT] / (c.state.evidence[0] - c.settings.intercept)
    dispersion = min(dispersion, c.settings.most_dispersion * mean_weight_of(c))
    return float(dispersion) if dispersion > _ROUNDING * mean_weight_of(c) * c.columns.origin[0] ** 2 else 0.0


@helper
def _update_strengths(c: Context) -> None:
    """Take one step of MacKay's update, on the fit with the longest memory. A strength is s / v."""
    state, features, used, dispersion = c.state, c.state.features, used_of(c), _dispersion(c)
    squares, freedoms = c.room.shares[0], c.room.shares[1]
    update_theta(c, 0)
    all_squares = all_freedom = size = 0.0
    for p in range(FIRST_FREE, used):
        # The scale that the coefficient was fitted under. With the present one, its noise would inflate v.
        scale = features[PRECISION, p] / features[STRENGTH, p] if features[PRECISION, p] else features[SCALE, p]
        squares[p] = freedoms[p] = 0.0
        for k in range(state.pivots.shape[1] if dispersion else 0):
            squares[p] += scale * c.room.theta[0, k, p] ** 2 / dispersion
            freedoms[p] += max(0.0, 1 - (features[PRECISION, p] + features[RIDGE, p]) * variance_of(c, 0, k, p))
        all_squares += squares[p]
        all_freedom += freedoms[p]
        size += features[COUNT, p] / features[COUNT, INTERCEPT_AT] / 4  # a scale is four times a variance
    unit = 2 * mean_weight_of(c) if c.settings.identity_link else (dispersion or mean_weight_of(c)) / _LINK_VARIANCE
    overall = (all_squares + _TRUST / (unit * max(size, 0.25))) / (all_freedom + _TRUST)
    features[STRENGTH, INTERCEPT_AT] = 1 / overall
    for p in range(FIRST_FREE, used):
        summed, freedom = _TRUST * overall, _TRUST
        for q in range(FIRST_FREE, used):
            if state.factors[q] == state.factors[p]:
                summed += squares[q]
                freedom += freedoms[q]
        features[STRENGTH, p] = freedom / summed
