"""Where SGD starts: from a sample, from a single row, or from a model that exists.

A sample gives the first scales and the intercept, and shows how far the columns reach and which are collinear.
"""

from dataclasses import replace

import numpy as np

from streamgd.batches.batch import MANY_LEVELS, TARGET, Batch, Layout
from streamgd.core.arrays import Array
from streamgd.objective.links import IDENTITY
from streamgd.objective.objective import Objective
from streamgd.solvers.basis import CoordinateFrame
from streamgd.solvers.prior.blocks import curve_name
from streamgd.solvers.sgd.kernel import directions
from streamgd.solvers.sgd.kernel.outliers import erase_outliers
from streamgd.solvers.sgd.optimizer import SGD
from streamgd.solvers.sgd.rules import Adaptive
from streamgd.solvers.sgd.settings import Method
from streamgd.solvers.sgd.state import (
    AVERAGE,
    COUNT,
    CURVATURES,
    DENSE_FIELDS,
    EXPLAINED,
    EXTRA,
    SQUARES,
    VALUE,
    usual_dispersion,
)
from streamgd.solvers.sgd.warm_start import StartingModel
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.sums.quadratic import CURVATURE, LOSS, SQUARED_GRADIENT
from streamgd.solvers.warm_start.summary import Summary
from streamgd.solvers.weights import CENTER, INVERSE


def from_sample(objective: Objective, method: Method, sample: Batch, layout: Layout, initial: float | None) -> SGD:
    """Return a new optimizer whose scales come from a sample. `initial` is the user's start for every weight."""
    statistics = Statistics.about(sample)
    if not (sample.weight > 0).all():
        sample = sample.take(sample.weight > 0)
    if not method.traits.textbook:
        sample = without_outliers(sample, objective)
    statistics.add_batch(sample, statistics.measure(sample), layout.size, objective.loss.labels)
    statistics.counts = np.zeros(0)
    sgd = SGD.blank(objective, method, statistics, len(layout.groups) - 1)
    _set_first_weights(sgd, layout, initial, sample)
    statistics.rows = 0  # the optimizer counts from here on
    _study_sample(sgd, sample, layout)
    return sgd


def from_row(objective: Objective, method: Method, row: Batch, layout: Layout, initial: float | None) -> SGD:
    """Return a new optimizer whose scales will come from the rows that it learns, of which this is the first."""
    sgd = SGD.blank(objective, method, Statistics.about(row), len(layout.groups) - 1)
    _set_first_weights(sgd, layout, initial, None if objective.loss.classifies else row)
    return sgd


def without_outliers(rows: Batch, objective: Objective) -> Batch:
    """Return a copy of the rows to take scales from, in which outliers are missing."""
    rows = rows._replace(values=rows.values.copy())
    erase_outliers(rows.values[:, TARGET + objective.loss.classifies :])
    if (blank := np.isnan(rows.target)).any():  # the row's features still count, as they may turn out to explain it
        rows.target[blank] = np.nanmean(rows.target)
    return rows


def _set_first_weights(sgd: SGD, layout: Layout, initial: float | None, rows: Batch | None) -> None:
    """Start every weight at `initial`, or else the intercept at the best constant for these rows."""
    arrays, objective = sgd.arrays, sgd.objective
    arrays.levels[:] = [MANY_LEVELS + 1 if len(group) > MANY_LEVELS else 0 for group in layout.groups[:-1]]
    start = np.full(arrays.dense[:, VALUE].shape, initial or 0.0)
    if initial is None and rows is not None and not sgd.method.traits.textbook:
        start[:, 0] = objective.loss.constant(rows)
    start[:, 0] *= objective.intercept
    arrays.dense[:, VALUE] = arrays.dense[:, AVERAGE] = start
    if sgd.method.traits.lazy:
        arrays.dense[:, EXTRA] = start
    sgd.initial = initial or 0.0


def _study_sample(sgd: SGD, sample: Batch, layout: Layout) -> None:
    """Set the columns' extents, their collinear directions, and how much of each a factor explains."""
    arrays, objective = sgd.arrays, sgd.objective
    if sgd.method.traits.textbook or not objective.standardize or not sample.rows:
        return
    center, inverse = arrays.scaling[[CENTER, INVERSE]]
    for end in (np.fmin.reduce(sample.dense), np.fmax.reduce(sample.dense)):
        np.fmax(arrays.extents, abs(end - center) * inverse, out=arrays.extents)
    multipliers = arrays.multiplier_extents[layout.plain :]
    np.fmax(multipliers, np.fmax.reduce(abs(sample.values[:, TARGET + sample.width :])), out=multipliers)
    if sample.width > directions.MOST_COLUMNS + directions.MOST_DIRECTIONS:
        sample = sample.take(slice(0))  # too wide for what follows
    sample = directions.thinned(sample)
    z = directions.standardised(sample, arrays.scaling)
    found = directions.narrow_directions(z, objective)
    explained = directions.explained_shares(np.hstack([z, z @ found.T]), sample, layout)
    along = np.zeros((len(arrays.dense), DENSE_FIELDS, 1 + len(found)))
    along[:, SQUARES, 1:] = arrays.dense[:, SQUARES].mean(axis=1, keepdims=True)
    along[:, EXPLAINED, 1:] = explained[sample.width :]
    arrays.dense[:, EXPLAINED] = explained[: sample.width]
    arrays.counters["due"] = 0
    sgd.arrays = arrays._replace(directions=found, along=along).aligned()


def again_if_outliers(sgd: SGD, values: Array) -> SGD:
    """Return the optimizer, or a new one if an outlier among these rows, its only ones, has spoilt a scale."""
    if not (outliers := erase_outliers(values[:, TARGET + sgd.objective.loss.classifies :].copy())):
        return sgd
    sample, factors = Batch.of_numbers(values), len(sgd.arrays.levels)
    layout = Layout(0, sample.flags, [np.zeros(0, int)] * (factors + 1), factors)
    fresh = from_sample(sgd.objective, sgd.method, sample, layout, sgd.initial or None)
    fresh.step = sgd.step
    fresh.rows_seen = sgd.rows_seen
    fresh.arrays.outliers["count"] = outliers
    return fresh


def from_summary(other: Summary, objective: Objective, method: Method, layout: Layout) -> SGD:
    """Return an optimizer that predicts as the summary does, and steps as if it had learned the same rows itself."""
    weights, sums, old, loss = other.weights(layout), other.rows, other.statistics, objective.loss
    statistics = replace(old, moments=old.moments.copy(), classes=old.classes.copy(), counts=np.zeros(0))
    sgd = SGD.blank(objective, method, statistics, len(layout.groups) - 1)
    statistics.rows = 0
    sgd.grow(layout.size)
    sgd.step = other.step
    arrays = sgd.arrays
    theta = CoordinateFrame(other.basis, arrays.scaling, layout.flags).to_standard(other.coefficients)
    arrays.unseen[:] = weights.unseen
    arrays.levels[:] = [np.count_nonzero(weights.counts[group]) for group in layout.groups[:-1]]
    if sums and old.rows:
        total = sums.weight * loss.outputs
        squares = 4 * max(0, sums.totals[LOSS]) if loss.quadratic else sums.totals[SQUARED_GRADIENT]
        arrays.estimates["squared_gradient"] = squares / total
        arrays.estimates["curvature"] = sums.totals[CURVATURE] / total
        arrays.estimates["squared_error"] = loss.parameter**2 * loss.robust  # Huber's threshold is the usual error
        arrays.counters[["seen", "distinct", "averaged"]] = arrays.penalties["mass"] = old.rows
        arrays.sparse[:, :, COUNT] = weights.counts[:, None] * old.rows / old.weight
    arrays.estimates["unit"] = (old.target_spread or 1.0) if loss.link is IDENTITY and old.weight else 1.0
    arrays.estimates["dispersion"] = usual_dispersion(arrays.estimates[0])
    precisions = sums.diagonal[layout.width :] * old.rows / old.weight if sums and old.rows else None
    freedoms = [other.shrinkage.degrees_of_freedom.get(curve_name(n), np.nan) for n in range(len(layout.grids))]
    holds_curves = sgd.has_beliefs and not method.memory and freedoms and np.isfinite(freedoms).all()
    if holds_curves and precisions is not None:
        # Beliefs do not smooth, so a point of a grid is as sure as all the rows behind a degree of freedom make it.
        for (start, size, _), degrees_of_freedom in zip(layout.grids, freedoms, strict=True):
            least = arrays.estimates["curvature"] * sgd.effective_rows / max(1.0, degrees_of_freedom)
            precisions[start : start + size] = np.maximum(precisions[start : start + size], least)
    arrays.sparse[:, :, COUNT] = np.maximum(arrays.sparse[:, :, COUNT], 1e-9 * (theta[layout.width :] != 0))
    sgd.set_weights(theta[: layout.width].T, theta[layout.width :], layout, precisions)
    if holds_curves and precisions is not None:  # the curves' straight parts
        slowness = Adaptive.rate * arrays.estimates["unit"] * arrays.estimates["curvature"]
        arrays.dense[:, SQUARES] = np.maximum(arrays.dense[:, SQUARES], (slowness * sgd.effective_rows) ** 2)
    return sgd


def loosen_curves(sgd: SGD, layout: Layout) -> None:
    """Let the straight parts of curves, which `from_summary` has slowed down, step as far as other weights do."""
    if not (layout.grids and sgd.method.traits.second_order):
        return
    square, dense = sgd.arrays.estimates["squared_gradient"], sgd.arrays.dense
    dense[:, SQUARES] = np.minimum(dense[:, SQUARES], square * sgd.effective_rows)


def warm_start(sgd: SGD, sample: Batch, layout: Layout) -> None:
    """Prepare for a job whose rows are to count as much as the earlier ones, unless the optimizer is to forget."""
    if sgd.method.traits.textbook:
        return
    sgd.grow(layout.size)
    _study_sample(sgd, without_outliers(sample.take(sample.weight > 0), sgd.objective), layout)
    if sgd.effective_rows and not sgd.method.memory:
        sgd.earlier = StartingModel.of(sgd.arrays, sgd.statistics, sgd.weights(layout).sparse, layout)
        sgd.arrays.dense[:, CURVATURES] = 0  # the weights are to fit the new rows
        loosen_curves(sgd, layout)
