"""Standardising while learning: running moments, wild values, and weights that follow a change of scale."""

import math
from typing import Any

import numpy as np

from streamgd.arrays import Array
from streamgd.jit import helper
from streamgd.solvers.sgd.control import AVERAGE, EXTRA, SQUARES, VALUE
from streamgd.solvers.sgd.rules import ADAM, FTRL
from streamgd.solvers.statistics import TOTAL, add_moments, mean_and_variance, scale_of
from streamgd.solvers.weights import CENTER, FILL, INVERSE, dense_dot

_MOST_GROWTH = 1.5  # a slope learned on a narrow range is not trusted on a much wider one


@helper
def _limit(rows: float) -> float:
    """The square of a z-score at which one value would far outweigh all the others together."""
    return 9 * (rows + 100) if rows >= 10 else 1e8


@helper
def tame(c: Any, row: Array, weight: float, z: Array, origin: Array, moments: Array, scaling: Array) -> bool:
    """Whether the row has a wild value. If so the moments get a clipped one, in case more like it follow."""
    target = (row[0] - scaling[CENTER, 0]) * scaling[INVERSE, 0]
    if dense_dot(z, z) + target * target <= _limit(10.0):
        return False
    wild, mean_weight = False, moments[TOTAL, 0] / c.observed
    for j in range(len(z)):
        wild |= (z[j] if j else target) ** 2 > _limit(moments[TOTAL, j] / mean_weight)
    if wild and not c.frozen:
        for j in range(len(z)):
            reach = math.sqrt(_limit(moments[TOTAL, j] / mean_weight)) / scaling[INVERSE, j]
            deviation = row[j] - scaling[CENTER, j]
            z[j] = scaling[CENTER, j] + math.copysign(reach, deviation) if abs(deviation) > reach else row[j]
        add_moments(z, weight, origin, moments)
        c.observed += 1
        c.due = 0
    return wild


def blank_wild(numbers: Array) -> int:
    """Make gaps of the few values in a sample that `tame` would refuse, given all the others, and count their rows."""
    top, wild = 4, np.zeros(len(numbers), bool)
    for column in numbers.T:
        present = column[~np.isnan(column)]
        if len(present) < 3 * top:
            continue
        some = np.sort(present[:: 1 + len(present) // 1000])
        middle = some[len(some) // 2]
        squares = np.partition((present - middle) ** 2, -top)
        rest = squares[:-top].sum()
        for square in np.sort(squares[-top:]):
            if rest and square > _limit(len(present)) * rest / len(present):
                wild |= (found := (column - middle) ** 2 >= square)
                column[found] = np.nan
                break
            rest += square
    return int(wild.sum())


@helper
def rescale(rule: int, c: Any, origin: Array, moments: Array, scaling: Array, dense: Array) -> None:
    """Bring the scaling up to date with the moments, and move the weights so that predictions stay."""
    mean, variance = mean_and_variance(origin, moments, 0)
    scaling[CENTER, 0], scaling[INVERSE, 0] = scale_of(mean, variance, True, True)
    spread = math.sqrt(variance if c.intercept and variance else variance + mean * mean)
    c.unit = spread if c.identity and spread else 1.0
    if c.squared_error:
        c.unit = min(c.unit, math.sqrt(c.squared_error))
    for j in range(1, len(origin)):
        mean, variance = mean_and_variance(origin, moments, j)
        center, inverse = scale_of(mean, variance, c.intercept != 0, c.standardize != 0)
        shift = (center - scaling[CENTER, j]) * scaling[INVERSE, j]
        growth = min(scaling[INVERSE, j] / inverse, _MOST_GROWTH) if inverse and scaling[INVERSE, j] else 1.0
        for k in range(len(dense)):
            for field in (VALUE, AVERAGE, EXTRA):
                if field != EXTRA or rule == FTRL:
                    dense[k, field, 0] += dense[k, VALUE if field == EXTRA else field, j] * shift
                    dense[k, field, j] *= growth
        scaling[CENTER, j], scaling[FILL, j], scaling[INVERSE, j] = center, mean, inverse


@helper
def follow_errors(c: Any, error: float, drift: float, share: float) -> None:
    """Track the unit of a robust loss, whose slope does not shrink with the error and whose steps therefore must.

    It is the usual error, outliers aside. The drift, how far the prediction has run from its average, keeps
    it large while some weight is still on its way.
    """
    square = min(error * error, 2.25 * c.squared_error) if c.squared_error else error * error
    c.squared_error += (square + (8 * drift) ** 2 - c.squared_error) * share


@helper
def forget(rule: int, c: Any, moments: Array, dense: Array) -> None:
    """Keep only `memory` rows' worth of what slows learning down."""
    if c.observed > c.memory:
        for j in range(moments.shape[1]):
            for field in range(3):
                moments[field, j] *= c.memory / c.observed
        c.observed = c.memory
    if c.seen > c.memory:
        kept = c.memory / c.seen
        for k in range(len(dense) if rule != ADAM else 0):
            for j in range(dense.shape[2]):
                dense[k, SQUARES, j] *= kept
        c.seen, c.mass = c.memory, c.mass * kept
