"""The Taylor remainder of the earlier rows' quadratic, under a log or logit link. `full_pass/loop.py` adds it.

The events that a level's rows expect grow exponentially with their margin, and not along a line. Whichever way the
level moves, the quadratic then counts too few, and night after night the fit would predict too many. So the rows of
each level are taken as one mean row, whose curvature h becomes h exp(skew * move) when its margin moves.
"""

import numpy as np

from streamgd.core.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.quadratic import LOSS, Quadratic

_MOST_LOG_GROWTH = 2.0  # of a mean row's curvature. Farther out it is no guide to the rows themselves.
_LEAST_SKEW = 0.01  # With less, a level's loss is a parabola, and the formulas would divide by almost 0.


def taylor_remainder(earlier: Quadratic, sums: Quadratic, prior: Prior, least_move: float) -> Quadratic | None:
    """Return what the `earlier` quadratic misses of its rows' loss at the point of `sums`, the sums of all rows.

    It is None unless the levels have moved by over `least_move`, measured as sum(curvature * move^2).
    """
    (known, outputs), layout = earlier.coefficients.shape, prior.layout
    factors = layout.groups[: layout.plain]
    levels = layout.width + np.concatenate([np.zeros(0, np.int64), *factors])
    places = (levels[levels < known, None] * outputs + np.arange(outputs)).ravel()
    skews = _skews(prior.objective.loss, sums, prior.statistics).ravel()
    places = places[(earlier.diagonal.ravel()[places] > 0) & (np.abs(skews[places]) > _LEAST_SKEW)]
    skews, mean_rows = skews[places], _MeanRows(earlier, places)

    coefficients = sums.coefficients[:known]
    step, moved = coefficients - earlier.coefficients, earlier.at(coefficients)
    moves = mean_rows.margins(step)
    # Factors that overlap show the same move twice, but the quadratic has the total.
    total_move, move_of_levels = np.vdot(step, moved.gradient - earlier.gradient), mean_rows.curvatures @ moves**2
    if not min(total_move, move_of_levels) > least_move:
        return None
    moves = np.minimum(skews * moves, _MOST_LOG_GROWTH) / skews
    share = min(1, total_move / move_of_levels)
    remainder = mean_rows.remainder(coefficients, moves, skews, share, falling_share=1 / len(factors))

    # Rows have no fewer than 0 events. Were rounding to say otherwise, nothing would stop the level's fall.
    gradients = (moved.gradient + remainder.gradient).ravel()[places]
    curvatures = (moved.diagonal + remainder.diagonal).ravel()[places]
    excess = np.where(skews * moves < 0, np.maximum(0, skews * gradients - curvatures), 0) / skews
    return remainder.plus(mean_rows.quadratic(coefficients, -excess / len(factors), np.zeros(len(places))))


def _skews(loss: Loss, sums: Quadratic, statistics: Statistics) -> Array:
    """Return for each feature and output the slope of its rows' log curvature in their margin.

    For a label of probability p the curvature is p (1 - p), so the slope is 1 - 2 p = +-sqrt(1 - 4 p (1 - p)).
    """
    counts = np.append(np.ones(len(statistics.origin)), statistics.counts)[:, None]
    curvatures = sums.diagonal / np.maximum(counts, 1e-300)
    if not loss.classifies:
        return loss.skew(curvatures)
    sizes = np.sqrt(np.maximum(0, 1 - 4 * curvatures))
    unlikely = loss.expected(sums.coefficients + sums.coefficients[0]) < 0.5
    if loss.outputs > 1:  # a likely label only mirrors the others
        return np.asarray(np.where(unlikely, sizes, 0))
    return np.asarray(np.where(unlikely[:, [int(loss.parameter)]], sizes, -sizes))


class _MeanRows:
    """For each of some coefficients, the rows that have its level, as one row with all their curvature.

    With a whole matrix that row has their mean features. Without, it has only the level and the intercept.
    """

    def __init__(self, rows: Quadratic, places: Array) -> None:
        """`places` are those of the levels' coefficients, counted as feature * outputs + output."""
        self.places = places
        self.curvatures = rows.diagonal.ravel()[places]
        self.means = rows.hessian()[places] / self.curvatures[:, None] if rows.whole else None

    def margins(self, coefficients: Array) -> Array:
        """Return each mean row's margin, or without a matrix its level's coefficient."""
        if self.means is None:
            return np.asarray(coefficients.ravel()[self.places])
        return np.asarray(self.means @ coefficients.ravel())

    def remainder(
        self, coefficients: Array, moves: Array, skews: Array, share: float, falling_share: float
    ) -> Quadratic:
        """Return a `share` of what a quadratic misses of their loss, once their margins have moved so far.

        With u = skew * move, it misses h (e^u - 1 - u - u^2 / 2) / skew^2 of the loss, h (e^u - 1 - u) / skew of the
        gradient, and h (e^u - 1) of the curvature. A curvature that falls gets `falling_share`, so it stays above 0.
        """
        u = skews * moves
        gradients = share * self.curvatures * (np.expm1(u) - u) / skews
        curvatures = self.curvatures * np.expm1(u) * np.where(u < 0, falling_share, share)
        remainder = self.quadratic(coefficients, gradients, curvatures)
        remainder.totals[LOSS] = share * self.curvatures @ ((np.expm1(u) - u - u**2 / 2) / skews**2)
        return remainder

    def quadratic(self, coefficients: Array, gradients: Array, curvatures: Array) -> Quadratic:
        """Return the sums of the mean rows at these coefficients, given each one's derivatives in its margin."""
        quadratic = Quadratic.empty(coefficients, 0 if self.means is None else len(coefficients))
        if self.means is None:
            quadratic.gradient.ravel()[self.places] = gradients
            quadratic.gradient[0] = quadratic.gradient.sum(axis=0)
            if coefficients.shape[1] > 1:  # raising all margins alike changes nothing
                quadratic.gradient -= quadratic.gradient.mean(axis=1, keepdims=True)
            quadratic.diagonal.ravel()[self.places] = curvatures
        else:
            quadratic.gradient.ravel()[:] = gradients @ self.means
            quadratic.matrix = self.means.T @ (self.means * curvatures[:, None])
            quadratic.diagonal.ravel()[:] = np.diag(quadratic.matrix)
        return quadratic
