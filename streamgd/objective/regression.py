"""Losses for a target that is a number. Each is listed in `losses.py`."""

import math

import numpy as np

from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.jit import helper
from streamgd.objective.links import LARGEST_LOG, LOG
from streamgd.objective.loss import Derivatives, Loss

LEAST_ALPHA, MOST_ALPHA = 1e-8, 1e6
"""The bounds of an estimate of the negative binomial's alpha. At the lower one the loss is as good as Poisson's."""
_LARGE_FOR_STIRLING = 20.0  # from which four terms of the series leave only rounding


class Squared(Loss):
    """The squared error (margin - y)^2, which is not halved."""

    name = "squared"
    quadratic = likelihood = dispersed = True

    @staticmethod
    def row(margin: float, y: float, parameter: float) -> Derivatives:
        error = margin - y
        return error * error, 2 * error, 2.0, abs(error)


class Huber(Loss):
    """Huber's loss: (margin - y)^2 / 2 up to an error of delta, and then straight on."""

    name = "huber"
    option = "delta"
    robust = True

    @staticmethod
    def row(margin: float, y: float, delta: float) -> Derivatives:
        error = margin - y
        gradient = min(max(error, -delta), delta)
        # The straight part has no curvature. A little keeps Newton's matrix invertible.
        curvature = 1.0 if abs(error) <= delta else 0.1 * delta / abs(error)
        return gradient * (error - gradient / 2), gradient, curvature, abs(error)

    def _constant(self, rows: Batch) -> Array:
        return _quantile(rows, 0.5)


class Quantile(Loss):
    """The pinball loss for the quantile q: q * (y - margin) below the target, and (1 - q) * (margin - y) above."""

    name = "quantile"
    option = "quantile"
    default = 0.5
    smooth = False
    robust = True

    @staticmethod
    def row(margin: float, y: float, share: float) -> Derivatives:
        error = margin - y
        gradient = 1 - share if error > 0 else -share if error < 0 else 0.0
        return gradient * error, gradient, 0.0, abs(error)

    def _constant(self, rows: Batch) -> Array:
        return _quantile(rows, self.parameter)


def _quantile(rows: Batch, share: float) -> Array:
    """Return the weighted quantile of the targets less their offsets."""
    return np.asarray(np.quantile(rows.target - rows.offset, [share], weights=rows.weight, method="inverted_cdf"))


class Poisson(Loss):
    """Half the Poisson deviance: mean - y - y * log(mean / y), where mean = exp(margin)."""

    name = "poisson"
    link = LOG
    likelihood = True

    @staticmethod
    def row(margin: float, y: float, parameter: float) -> Derivatives:
        margin = _bounded(margin)
        mean = math.exp(margin)
        if y <= 0:
            return mean, mean, mean, math.inf
        distance = margin - math.log(y)
        return mean - y - y * distance, mean - y, mean, abs(distance)

    @property
    def curvature_growth(self) -> float:
        return 1.0

    def least_target(self) -> tuple[float | None, str]:
        return 0.0, f"the {self.name} loss needs a target of 0 or more"

    def _constant(self, rows: Batch) -> Array:
        """Return log(events / exposure). Rows without any event are taken to have half of one."""
        exposure = rows.weight @ np.exp(np.clip(rows.offset, -LARGEST_LOG, LARGEST_LOG))
        return np.log([(rows.weight @ rows.target or rows.weight.mean() / 2) / exposure])


class NegativeBinomial(Poisson):
    """Half the negative binomial deviance, for counts with a variance of mean + alpha * mean^2 (NB2).

    It is (y + 1 / alpha) * log((1 + alpha * mean) / (1 + alpha * y)) - y * log(mean / y).
    """

    name = "negative-binomial"
    option = "alpha"
    default = 1.0
    estimable = True
    canonical = False

    @staticmethod
    def row(margin: float, y: float, alpha: float) -> Derivatives:
        margin = _bounded(margin)
        mean = math.exp(margin)
        inflation = 1 + alpha * mean
        gradient, curvature = (mean - y) / inflation, mean / inflation * (1 + alpha * y) / inflation
        if y <= 0:
            return math.log1p(alpha * mean) / alpha, gradient, curvature, math.inf
        distance = margin - math.log(y)
        # Both logarithms are small where the mean is near y, so large counts lose no digits.
        lesser, greater = min(mean, y), max(mean, y)
        of_inflation = math.log1p(alpha * (greater - lesser) / (1 + alpha * lesser))
        of_odds = math.log1p((greater - lesser) / (lesser * (1 + alpha * greater)))
        return abs(of_inflation / alpha - y * of_odds), gradient, curvature, abs(distance)

    @staticmethod
    def information(margin: float, curvature: float, alpha: float) -> float:
        return 1 / (alpha + math.exp(-_bounded(margin)))

    def skew(self, curvatures: Array) -> Array:
        """Return 1 - 2 * alpha * curvature, which falls from Poisson's 1 to the gamma's -1 as the mean grows."""
        return np.asarray(np.maximum(1 - 2 * self.parameter * curvatures, -1))

    def saturated(self, targets: Array) -> Array:
        """Return by how much the negative log-likelihood of each target, as its own mean, exceeds Poisson's.

        That is log(1 + alpha * y) / 2 + s(r) - s(r + y), for r = 1 / alpha and the error s of Stirling's formula.
        Unlike the differences of log-gammas, this keeps its digits as alpha goes to 0.
        """
        size = 1 / self.parameter
        errors = _stirling_error(np.append(size, size + targets))
        return np.asarray(np.log1p(self.parameter * targets) / 2 + errors[0] - errors[1:])


def _stirling_error(values: Array) -> Array:
    """Return lgamma(x) - (x - 1/2) * log(x) + x - log(2 * pi) / 2 of each value."""
    errors = np.polyval([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12], values**-2) / values
    small = values < _LARGE_FOR_STIRLING
    x = values[small]
    log_gammas = np.array([*map(math.lgamma, x.tolist())])
    errors[small] = log_gammas - (x - 0.5) * np.log(x) + x - math.log(2 * math.pi) / 2
    return np.asarray(errors)


class Tweedie(Poisson):
    """Half the Tweedie deviance, for a variance of mean^p: from Poisson's at p = 1 to the gamma's at 2.

    Between those it is mean^(2-p) / (2-p) - y * mean^(1-p) / (1-p) + y^(2-p) / ((1-p) * (2-p)).
    """

    name = "tweedie"
    option = "power"
    default = 1.5
    canonical = False
    dispersed = True

    @staticmethod
    def row(margin: float, y: float, power: float) -> Derivatives:
        margin = _bounded(margin)
        rising = math.exp((2 - power) * margin)
        falling = y * math.exp((1 - power) * margin)
        distance = margin - math.log(y) if y > 0 else math.inf
        if power == 1:
            loss = rising - y - (y * distance if y > 0 else 0.0)
        elif power == 2:
            loss = distance + falling - 1
        else:
            loss = rising / (2 - power) - falling / (1 - power) + y ** (2 - power) / ((1 - power) * (2 - power))
        return loss, rising - falling, (2 - power) * rising - (1 - power) * falling, abs(distance)

    @staticmethod
    def information(margin: float, curvature: float, power: float) -> float:
        return math.exp((2 - power) * _bounded(margin))

    @property
    def curvature_growth(self) -> float:
        return 2 - self.parameter

    def least_target(self) -> tuple[float | None, str]:
        if self.parameter == 2:
            return math.ulp(0), "the gamma loss (--power 2) needs a target above 0"
        return super().least_target()


@helper
def _bounded(margin: float) -> float:
    """Return the nearest margin whose exponential is safe to square."""
    return min(max(margin, -LARGEST_LOG), LARGEST_LOG)
