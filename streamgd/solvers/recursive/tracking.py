"""Follows the size of each feature as rows are learned, and keeps the weak prior on its coefficient in step with that.

The outlier gate and both priors depend on these statistics. `steps` updates them for one row, and `blocks` for many.
"""

from streamgd.batches.batch import WEIGHT
from streamgd.jit import Lanes, helper, if_above, spans
from streamgd.solvers.recursive.margins import add_precision, positions_used, triangles_in_use
from streamgd.solvers.recursive.state import (
    CHANGES,
    COUNT,
    EXTENT,
    INTERCEPT_AT,
    LAST,
    MASS,
    MEAN,
    RIDGE,
    SCALE,
    SQUARES,
    Context,
)

_RECENT_CHANGES = 32  # how many of a feature's latest values its scale rests on


@helper
def track_sizes(c: Context, count: int, is_far: bool) -> None:
    """Add the first `count` rows of the block to each position's statistics, in their order.

    A far row at most doubles an extent. The weak prior's precision is raised to
    `prior * min(squares, scale * mass) / count` whenever that is more than twice what it has.
    """
    features, rows, weights = c.state.features, c.scratch.block.rows, c.scratch.block.values[WEIGHT]
    is_feature, is_intercept, ridges = c.scratch.roles[0], c.scratch.roles[1], c.scratch.shares[0]
    for j in spans(0, positions_used(c)):
        counts, masses, squares = features[COUNT][j], features[MASS][j], features[SQUARES][j]
        extents = features[EXTENT][j]
        ridge, divisor = features[RIDGE][j], 1.0  # kept as a fraction, since to divide for each row would be slow
        prior, intercept_prior = c.settings.prior * is_feature[j], c.settings.intercept_prior * is_intercept[j]
        changes, means, scales, last = features[CHANGES][j], features[MEAN][j], features[SCALE][j], features[LAST][j]
        for i in range(count):
            x = rows[i][j]
            changes, means, scales = _with_value(x, last, changes, means, scales)
            last = x
            size = max(x, -x)
            if is_far:
                size = if_above(extents, 0.0, min(size, 2 * extents), size)
            present = if_above(size + is_intercept[j], 0.0, 1.0, 0.0)
            counts += present
            masses += weights[i] * present
            squares += weights[i] * size * size
            extents = max(extents, size)
            wanted = prior * present * min(squares, scales * masses) + intercept_prior * masses
            excess = wanted * divisor - 2 * ridge * counts
            ridge, divisor = if_above(excess, 0.0, wanted, ridge), if_above(excess, 0.0, counts, divisor)
        features[COUNT][j], features[MASS][j], features[SQUARES][j] = counts, masses, squares
        features[EXTENT][j], ridges[j] = extents, ridge / divisor
        features[CHANGES][j], features[MEAN][j], features[SCALE][j], features[LAST][j] = changes, means, scales, last
    for p in range(INTERCEPT_AT, positions_used(c)):
        if ridges[p] > features[RIDGE, p]:
            for fit in range(triangles_in_use(c)):
                add_precision(c, fit, p, ridges[p] - features[RIDGE, p])
            features[RIDGE, p] = ridges[p]


@helper
def _with_value(x: Lanes, last: Lanes, changes: Lanes, mean: Lanes, scale: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return the number of changes, the moving mean and the moving scale once a feature has had the value x.

    Only changes count, so that a rare or stuck feature keeps its scale. Before its first value a feature was 0.
    """
    changed = if_above(max(x - last, last - x), 0.0, 1.0, 0.0)
    changes += changed
    share, distance = changed / min(changes + 1, _RECENT_CHANGES), x - mean
    return changes, mean + share * distance, (1 - share) * (scale + 4 * share * distance * distance)
