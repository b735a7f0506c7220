"""How a fit takes on columns and labels, before a warm start learns anything."""

from dataclasses import replace

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.statistics import TOTAL, Statistics
from streamgd.solvers.warm_start import extension as earlier


def with_numbers(fit: Fit, place: int, typical: Array) -> Fit:
    """Return the fit with dense features that the earlier rows lacked."""
    origin, statistics = np.nan_to_num(typical), replace(fit.statistics)
    statistics.add_numbers(place, origin)
    return replace(
        fit,
        statistics=statistics,
        shrinkage=fit.shrinkage.with_numbers(place, len(origin)),
        basis=fit.basis.with_numbers(place, origin),
        earlier=fit.earlier and earlier.with_numbers(fit.earlier, place, len(origin)),
    ).starting_at(np.insert(fit.coefficients, [place] * len(origin), 0, axis=0))


def with_constant(fit: Fit, index: int) -> Fit:
    """Return the fit with a feature that all earlier rows had: a new column's missing flag or missing level."""
    if not fit.earlier:
        return fit
    counts = grow_rows(fit.statistics.counts.copy(), index + 1)
    counts[index] += fit.statistics.weight
    return replace(
        fit,
        statistics=replace(fit.statistics, counts=counts),
        earlier=earlier.with_constant(fit.earlier, len(fit.basis.origin) + index),
        approximate=fit.approximate or not fit.objective.intercept,  # the rows' sums then have no column of ones
    )


def with_origins(fit: Fit, sample: Batch) -> Fit:
    """Return the fit with a typical value for each column that has had none."""
    unknown = fit.statistics.moments[TOTAL] == 0
    origin = np.where(unknown, Statistics.about(sample).origin, fit.statistics.origin)
    basis = replace(fit.basis, origin=np.where(unknown, origin * fit.objective.intercept, fit.basis.origin))
    return replace(fit, statistics=replace(fit.statistics, origin=origin), basis=basis)


def with_labels(fit: Fit, loss: Loss, layout: Layout) -> Fit:
    """Return the fit for the labels that the scan has found. The earlier rows had none of the new ones."""
    if loss != fit.objective.loss:
        margins = earlier.class_map(fit.objective.loss, loss)
        fit = replace(
            fit,
            objective=replace(fit.objective, loss=loss),
            earlier=fit.earlier and earlier.relabelled(fit.earlier, margins),
            coefficients=fit.coefficients @ np.linalg.pinv(margins).T,
        )
    statistics, before = fit.statistics, fit.earlier_classes
    if not (fit.earlier and fit.objective.intercept and 0 < len(before) < len(statistics.classes) > 2):
        return fit
    enough = (layout.width + layout.plain) * statistics.weight / statistics.observations(fit.objective.weight_kind)
    rows, offsets = earlier.without_classes(fit.earlier, before, statistics.classes, enough)
    coefficients = earlier.with_classes_placed(fit.coefficients, before, statistics.classes)
    return replace(fit, earlier=rows, class_offsets=offsets, coefficients=coefficients)
