"""What a level that training never saw adds to the margin: as much as makes it predict like an average row."""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import MANY_LEVELS
from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import Quadratic

_MOST_CONSULTED = 30_000  # coefficients of one factor


def unseen_levels(coefficients: Array, rows: Quadratic | None, prior: Prior) -> Array:
    """Return a coefficient for each factor and output."""
    loss, statistics, layout = prior.objective.loss, prior.statistics, prior.layout
    counts = np.append(np.zeros(layout.width), np.pad(statistics.counts, (0, layout.size)))
    factors = [layout.width + group[counts[layout.width + group] > 0] for group in layout.groups[:-1]]
    rows = rows if rows and len(rows.coefficients) == len(coefficients) and loss.link is not IDENTITY else None
    means = np.zeros((len(factors), coefficients.shape[1]))
    for f, levels in enumerate(factors):
        means[f] = np.average(coefficients[levels], axis=0, weights=counts[levels]) if len(levels) else 0
    unseen = means.copy()
    for f, levels in enumerate(factors):
        # Among many shrunk levels a new one is like any other, and not like the few that have most of the rows.
        alike = len(levels) > MANY_LEVELS and bool(prior.ridge[levels[0], 0])
        sloped = [g for g in factors[layout.plain :] if np.array_equal(counts[g], counts[levels])]
        if f in layout.absorbed and len(levels):
            expected = np.average(loss.expected(coefficients[levels]), axis=0, weights=counts[levels])
            unseen[f] = loss.margins_of(expected)
        elif not rows or (sloped and alike):
            unseen[f] = coefficients[levels].mean(axis=0) if alike else means[f]
        elif sloped and len(levels):  # a level and its slope make sense only together, so both get one linear average
            unseen[f] = np.average(coefficients[levels], axis=0, weights=rows.diagonal[sloped[0]].sum(axis=1) + 1e-300)
        elif len(levels) and loss.classifies:
            levels = levels[:: 1 + len(levels) * loss.outputs // _MOST_CONSULTED] if alike else levels
            rest = coefficients[0] + means[: layout.plain].sum(axis=0) - means[f]
            factor = _Factor(coefficients[levels], counts[levels], float(rows.diagonal[levels].sum()))
            unseen[f] = _average_of_classes(loss, factor, rest, statistics.classes, alike)
        elif len(levels):
            top, weights = coefficients[levels].max(), None if alike else statistics.exposures[levels - layout.width]
            unseen[f] = top + np.log(np.average(np.exp(coefficients[levels, 0] - top), weights=weights))
    return unseen


class _Factor(NamedTuple):
    effects: Array
    counts: Array
    curvature: float


def _average_of_classes(loss: Loss, factor: _Factor, rest: Array, classes: Array, alike: bool) -> Array:
    """`rest` is a guess at the margin from all else, offsets too. It is set so that each label gets its share.

    That margin varies between rows, which blunts a level's effect on their mean probability as much as it lowers
    their curvature.
    """
    wanted = loss.margins_of(np.pad(classes, (0, loss.labels - len(classes))) + 1e-9 * classes.sum())
    blunting = 1.0
    for _ in range(50):
        shares = loss.expected(rest + blunting * factor.effects)
        curvature = (factor.counts @ (shares * (1 - shares))).sum() * loss.outputs / loss.labels
        change = wanted - loss.margins_of(factor.counts @ shares)
        before, blunting = blunting, float(np.clip(factor.curvature / (curvature + 1e-300), 0.1, 1))
        rest = rest + change
        if max(np.abs(change).max(), abs(blunting - before)) < 1e-4:
            break
    shares = np.average(
        loss.expected(rest + blunting * factor.effects), axis=0, weights=None if alike else factor.counts
    )
    return np.asarray((loss.margins_of(shares) - rest) / blunting)
