"""The sums behind the deviance, the dispersion and AIC, and the pass that finds them."""

import math
from typing import NamedTuple, Self

import numpy as np

from streamgd.batches.accumulator import Extent
from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.objective.links import LOG, LOGIT
from streamgd.objective.loss import Loss
from streamgd.objective.regression import NegativeBinomial
from streamgd.solvers.inference.accumulators import NamedSums
from streamgd.solvers.inference.derivatives import derivatives
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import Weights


class Totals(NamedTuple):
    """Sums over all rows, with their weights, or NaN where no pass has found one. They are stored in this order."""

    rows: float
    weight: float
    loss: float
    pearson: float
    null_loss: float = math.nan
    """The loss of the best constant."""
    least_loss: float = 0.0
    """The loss of a model that predicts each target exactly. Only proportions leave any."""
    log_factorials: float = math.nan
    """The negative log-likelihood of that model, for counts."""
    log_targets: float = math.nan
    """The logarithms of the targets, for the gamma likelihood."""
    log_weights: float = math.nan
    """The logarithms of the weights, which are not weighted themselves."""
    squared_gradient: float = math.nan
    curvature: float = math.nan
    information: float = math.nan

    def completed(self, loss: Loss, statistics: Statistics, offset: bool) -> Self:
        """Return the totals with the null loss and the least loss, where the scan's statistics tell those."""
        totals = self
        passed = not math.isnan(self.curvature)  # only a `TotalsPass` finds that
        if loss.classifies and (loss.outputs > 1 or not offset):
            classes = statistics.classes[statistics.classes > 0]
            totals = totals._replace(null_loss=-float(classes @ np.log(classes / classes.sum())))
        elif loss.quadratic and not (offset or passed):
            totals = totals._replace(null_loss=statistics.weight * statistics.target_spread**2)
        if loss.link is LOGIT and not passed:
            totals = totals._replace(least_loss=0.0 if statistics.has_binary_target else math.nan)
        return totals


class TotalsParameters(NamedTuple):
    """The model whose totals are wanted."""

    loss: Loss
    weights: Weights
    bandwidth: float
    """As for `derivatives`."""
    constant: float
    """About the best constant margin beside the offset."""


class TotalsPass(NamedSums):
    """Sums the `Totals`, and the gradient and curvature of the constant model, by which its loss is corrected."""

    parameters: TotalsParameters

    def __init__(self, parameters: TotalsParameters) -> None:
        super().__init__(parameters)
        self.arrays = {"totals": np.zeros(len(Totals._fields)), "null": np.zeros(2)}

    def measure(self, batch: Batch) -> tuple[Totals, list[float]]:
        """Return the batch's totals, and the summed gradient and curvature of the constant model."""
        loss, weights, bandwidth, constant = self.parameters
        if not batch.weight.all():
            batch = batch.take(batch.weight > 0)
        found = derivatives(loss, batch, weights.margins(batch), bandwidth)
        null = derivatives(loss, batch, np.repeat(batch.offset[:, None] + constant, loss.outputs, axis=1))
        weight, target = batch.weight.copy(), batch.target.copy()
        totals = Totals(
            rows=batch.rows,
            weight=weight.sum(),
            loss=found.loss.sum(),
            pearson=found.pearson,
            null_loss=null.loss.sum(),
            log_weights=np.log(weight).sum(),
            squared_gradient=found.gradient[:, -1] ** 2 @ (1 / weight),
            curvature=found.curvature.sum(),
            information=found.information.sum(),
        )
        if loss.link is LOGIT:
            totals = totals._replace(least_loss=-weight @ (_times_log(target) + _times_log(1 - target)))
        elif loss.link is LOG and not loss.dispersed:
            totals = totals._replace(log_factorials=float(weight @ _saturated(loss, target)))
        elif loss.link is LOG and not loss.curvature_growth:
            totals = totals._replace(log_targets=float(weight @ np.log(target)))
        return totals, [null.gradient[:, -1].sum(), null.curvature.sum()]

    def update(self, batch: Batch, measured: tuple[Totals, list[float]], extent: Extent) -> None:
        self.arrays["totals"] += measured[0]
        self.arrays["null"] += measured[1]

    @property
    def totals(self) -> Totals:
        """The totals so far, with the null loss moved from the given constant to the best one."""
        totals = Totals(*self.arrays["totals"].tolist())
        return totals._replace(null_loss=totals.null_loss - _gain(self.parameters.loss, *self.arrays["null"].tolist()))


def _gain(loss: Loss, gradient: float, curvature: float) -> float:
    """Return by how much the best constant has less loss than one with this summed gradient and curvature.

    In Tweedie's family the gradient is the difference of two exponentials, so this is exact. Else it is Newton's guess.
    """
    if not (loss.likelihood and curvature > 0):
        return 0.0
    if loss.link is not LOG or isinstance(loss, NegativeBinomial):
        return gradient**2 / curvature / 2
    growth = loss.curvature_growth
    falling = curvature - growth * gradient
    rising = falling + gradient
    if min(rising, falling) <= 0:
        return 0.0
    step = math.log(falling / rising)
    return falling * _integral(growth - 1, step) - rising * _integral(growth, step)


def _integral(rate: float, end: float) -> float:
    """Return the integral of exp(rate * x) from 0 to `end`."""
    return math.expm1(rate * end) / rate if rate else end


def _times_log(values: Array) -> Array:
    """Return x * log(x), which is 0 at 0."""
    return np.asarray(values * np.log(np.where(values > 0, values, 1)))


def _saturated(loss: Loss, counts: Array) -> Array:
    """Return the negative log-likelihood of each count as its own mean. For Poisson's it is log(y!) + y - y log(y)."""
    distinct, positions = np.unique(counts, return_inverse=True)
    log_factorials = np.array([*map(math.lgamma, (distinct + 1).tolist())])  # SciPy takes longer to import than to fit
    losses = log_factorials + distinct - _times_log(distinct)
    if isinstance(loss, NegativeBinomial):
        losses += loss.saturated(distinct)
    return np.asarray(losses[positions])
