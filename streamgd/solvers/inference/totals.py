"""The sums behind the deviance, the dispersion and AIC."""

import math
from typing import NamedTuple, Self

import numpy as np

from streamgd.batches.accumulator import Extent
from streamgd.batches.batch import Batch
from streamgd.core.arrays import Array
from streamgd.objective.links import LOG, LOGIT
from streamgd.objective.loss import Loss
from streamgd.solvers.inference.accumulators import NamedSums
from streamgd.solvers.inference.derivatives import derivatives
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import Weights


class Totals(NamedTuple):
    """Over all rows, with their weights. NaN where no pass has found one."""

    rows: float
    weight: float
    loss: float
    pearson: float
    null_loss: float = math.nan
    """Of the best constant."""
    least_loss: float = 0.0
    """Of a model that predicts each target exactly. Only proportions leave any."""
    log_factorials: float = math.nan
    """The negative Poisson log-likelihood of that model."""
    log_targets: float = math.nan
    log_weights: float = math.nan
    """This one is a plain sum."""
    squared_gradient: float = math.nan
    curvature: float = math.nan
    information: float = math.nan

    def completed(self, loss: Loss, statistics: Statistics, offset: bool) -> Self:
        """With what the scan's statistics tell."""
        passed, totals = not math.isnan(self.curvature), self
        if loss.classifies and (loss.outputs > 1 or not offset):
            classes = statistics.classes[statistics.classes > 0]
            totals = totals._replace(null_loss=-float(classes @ np.log(classes / classes.sum())))
        elif loss.quadratic and not (offset or passed):
            totals = totals._replace(null_loss=statistics.weight * statistics.target_spread**2)
        if loss.link is LOGIT and not passed:
            totals = totals._replace(least_loss=0.0 if statistics.has_binary_target else math.nan)
        return totals


class TotalsParameters(NamedTuple):
    loss: Loss
    weights: Weights
    bandwidth: float
    constant: float
    """About the best margin beside the offset."""


class TotalsPass(NamedSums):
    parameters: TotalsParameters

    def __init__(self, parameters: TotalsParameters) -> None:
        super().__init__(parameters)
        self.arrays = {"totals": np.zeros(len(Totals._fields)), "null": np.zeros(2)}

    def measure(self, batch: Batch) -> tuple[Totals, list[float]]:
        loss, weights, bandwidth, constant = self.parameters
        batch = batch if batch.weight.all() else batch.take(batch.weight > 0)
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
            totals = totals._replace(log_factorials=weight @ (_log_factorial(target) + target - _times_log(target)))
        elif loss.link is LOG and not loss.curvature_growth:
            totals = totals._replace(log_targets=float(weight @ np.log(target)))
        return totals, [null.gradient[:, -1].sum(), null.curvature.sum()]

    def update(self, batch: Batch, measured: tuple[Totals, list[float]], extent: Extent) -> None:
        self.arrays["totals"] += measured[0]
        self.arrays["null"] += measured[1]

    @property
    def totals(self) -> Totals:
        totals = Totals(*self.arrays["totals"].tolist())
        return totals._replace(null_loss=totals.null_loss - _gain(self.parameters.loss, *self.arrays["null"].tolist()))


def _gain(loss: Loss, gradient: float, curvature: float) -> float:
    """What a constant can gain from its gradient and curvature. Under a log link the loss is two exponentials."""
    if not (loss.likelihood and curvature > 0):
        return 0.0
    if loss.link is not LOG:
        return gradient**2 / curvature / 2
    growth = loss.curvature_growth
    falling = curvature - growth * gradient
    rising = falling + gradient
    if min(rising, falling) <= 0:
        return 0.0
    step = math.log(falling / rising)
    return falling * _integral(growth - 1, step) - rising * _integral(growth, step)


def _integral(rate: float, end: float) -> float:
    """Of exp(rate * x), from 0."""
    return math.expm1(rate * end) / rate if rate else end


def _times_log(values: Array) -> Array:
    return np.asarray(values * np.log(np.where(values > 0, values, 1)))


def _log_factorial(values: Array) -> Array:
    """Importing SciPy for this would take longer than most fits."""
    distinct, positions = np.unique(values, return_inverse=True)
    return np.array([*map(math.lgamma, (distinct + 1).tolist())])[positions]
