"""The dispersion: the scale of the noise, such that the summed loss divided by it is a negative log-likelihood.

The prior's variances are relative to it, and the tests of gain, bias and separation measure losses in its units.
"""

from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.quadratic import CURVATURE, SQUARED_GRADIENT, Quadratic

_ROUNDING = 1e-12  # of the target's sum of squares. Summing the squared errors loses about so much.
_LEAST_RESIDUAL = 0.05  # of the observations. With fewer degrees of freedom left, the estimate would explode.


def rounding_loss(prior: Prior, sums: Quadratic) -> float:
    """Return the sum of squared errors below which a least-squares fit is exact, and its loss is only rounding."""
    return float(_ROUNDING * sums.weight * prior.statistics.target_spread**2)


def estimate_dispersion(prior: Prior, sums: Quadratic, summed_loss: float) -> float:
    """Return the dispersion of a fit that has about these sums. Least squares takes its errors from `summed_loss`.

    For labels it is known: the weight of one observation. Otherwise it is a moment estimate like Pearson's,

        sum(gradient^2) / sum(curvature) * weight / (n - edf)
    """
    loss, statistics, n = prior.objective.loss, prior.statistics, prior.observations
    unit_weight = prior.weight / n
    grouped = statistics.observations(prior.objective.weight_kind) > statistics.rows
    if loss.classifies and (loss.outputs > 1 or grouped or statistics.has_binary_target):
        return unit_weight

    if loss.quadratic:  # the gradient of a squared error is twice the error
        squared_gradient = 4 * max(rounding_loss(prior, sums), summed_loss)
    else:
        squared_gradient = sums.totals[SQUARED_GRADIENT]
    residual = max(n - prior.degrees_of_freedom, _LEAST_RESIDUAL * n)
    estimate = float(squared_gradient / sums.totals[CURVATURE] * prior.weight / residual)

    least = 1e-200  # callers divide by it
    if statistics.has_zero:
        # Few events can all be fitted exactly, but a sum of events is about as noisy as the smallest of them.
        power = loss.parameter if loss.dispersed else 1.0
        smallest_event = 1.0 if statistics.has_only_zeros else statistics.least_event
        least = unit_weight * smallest_event ** (2 - power) / 2
    if grouped and loss.likelihood and not loss.dispersed:  # a row may hold its group's mean, which hides the noise
        least = max(least, unit_weight / 2)
    return max(estimate, least)
