"""What a level that training never saw adds to the margin: as much as makes it predict like an average row.

The average is taken on the scale of the prediction, so under a link it is not the mean of the effects. `Fit.weights`
puts the result into the model.
"""

import numpy as np

from streamgd.batches.batch import MANY_LEVELS
from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import Quadratic

_MOST_SAMPLED = 30_000  # coefficients of one factor, which are plenty for an average
_MOST_ITERATIONS = 50  # only a guard


def unseen_levels(coefficients: Array, sums: Quadratic | None, prior: Prior) -> Array:
    """Return a coefficient for each factor and output. Without `sums` for all features, the link is ignored."""
    loss, statistics, layout = prior.objective.loss, prior.statistics, prior.layout
    counts = np.append(np.zeros(layout.width), statistics.counts)
    factors = [layout.width + group[statistics.counts[group] > 0] for group in layout.groups[:-1]]
    if loss.link is IDENTITY or (sums and len(sums.coefficients) != len(coefficients)):
        sums = None
    means = np.zeros((len(factors), coefficients.shape[1]))
    for factor, levels in enumerate(factors):
        if len(levels):
            means[factor] = np.average(coefficients[levels], axis=0, weights=counts[levels])

    unseen = means.copy()
    for factor, levels in enumerate(factors):
        if not len(levels):
            continue
        # Among many shrunk levels a new one is like any other, and not like the few that have most of the rows.
        unweighted = len(levels) > MANY_LEVELS and bool(prior.ridge[levels[0], 0])
        slopes = [other for other in factors[layout.plain :] if np.array_equal(counts[other], counts[levels])]
        if factor in layout.absorbed:
            expected = np.average(loss.expected(coefficients[levels]), axis=0, weights=counts[levels])
            unseen[factor] = loss.margins_of(expected)
        elif not sums or (slopes and unweighted):
            unseen[factor] = coefficients[levels].mean(axis=0) if unweighted else means[factor]
        elif slopes:  # a level and its slope make sense only together, so both get one linear average
            weights = sums.diagonal[slopes[0]].sum(axis=1) + 1e-300
            unseen[factor] = np.average(coefficients[levels], axis=0, weights=weights)
        elif loss.classifies:
            if unweighted:
                levels = levels[:: 1 + len(levels) * loss.outputs // _MOST_SAMPLED]
            effects, curvature = coefficients[levels], float(sums.diagonal[levels].sum())
            rest = coefficients[0] + means[: layout.plain].sum(axis=0) - means[factor]
            rest, attenuation = _fit_rest_of_margin(loss, effects, counts[levels], curvature, rest, statistics.classes)
            probabilities = loss.expected(rest + attenuation * effects)
            mean = np.average(probabilities, axis=0, weights=None if unweighted else counts[levels])
            unseen[factor] = (loss.margins_of(mean) - rest) / attenuation
        else:
            exposures = None if unweighted else statistics.exposures[levels - layout.width]
            unseen[factor] = _log_mean_exp(coefficients[levels, 0], exposures)
    return unseen


def _log_mean_exp(effects: Array, weights: Array | None) -> float:
    """Return the log of the weighted mean of exp(effects), without overflow."""
    top = effects.max()
    return float(top + np.log(np.average(np.exp(effects - top), weights=weights)))


def _fit_rest_of_margin(
    loss: Loss, effects: Array, counts: Array, curvature: float, rest: Array, classes: Array
) -> tuple[Array, float]:
    """Return r and a such that a level's rows have about the mean probabilities link^-1(r + a * effect).

    r is the margin from all else, offsets too. It starts at `rest`, and is set so that each label gets its share of
    `classes`. That margin varies between rows, which attenuates a level's effect on their mean probability as much as
    it lowers their curvature. So a is the levels' summed `curvature` over what it would be if the margin did not vary.
    """
    wanted = loss.margins_of(np.pad(classes, (0, loss.labels - len(classes))) + 1e-9 * classes.sum())
    attenuation = 1.0
    for _ in range(_MOST_ITERATIONS):
        probabilities = loss.expected(rest + attenuation * effects)
        if_constant = (counts @ (probabilities * (1 - probabilities))).sum() * loss.outputs / loss.labels
        change = wanted - loss.margins_of(counts @ probabilities)
        last_attenuation, attenuation = attenuation, float(np.clip(curvature / (if_constant + 1e-300), 0.1, 1))
        rest = rest + change
        if max(np.abs(change).max(), abs(attenuation - last_attenuation)) < 1e-4:
            break
    return rest, attenuation
