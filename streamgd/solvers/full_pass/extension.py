"""How a fit takes on new columns and labels, before a warm start learns anything.

Each function returns a fit in which all parts have grown alike. `warm_start/extension.py` does the earlier rows' sums.
"""

from dataclasses import replace

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.statistics import TOTAL, Statistics
from streamgd.solvers.warm_start import extension as earlier_rows


def with_numbers(fit: Fit, place: int, typical: Array) -> Fit:
    """Return the fit with dense features inserted at `place`, given a typical value of each, or NaN."""
    origin, statistics = np.nan_to_num(typical), replace(fit.statistics)
    statistics.add_numbers(place, origin)
    fit = replace(
        fit,
        statistics=statistics,
        shrinkage=fit.shrinkage.with_numbers(place, len(origin)),
        basis=fit.basis.with_numbers(place, origin),
        earlier=earlier_rows.with_numbers(fit.earlier, place, len(origin)) if fit.earlier else None,
    )
    return fit.with_start(np.insert(fit.coefficients, [place] * len(origin), 0, axis=0))


def with_constant(fit: Fit, index: int) -> Fit:
    """Return the fit with a feature that all earlier rows had: a new column's missing flag or missing level."""
    if not fit.earlier:
        return fit
    counts = grow_rows(fit.statistics.counts.copy(), index + 1)
    counts[index] += fit.statistics.weight
    return replace(
        fit,
        statistics=replace(fit.statistics, counts=counts),
        earlier=earlier_rows.with_constant(fit.earlier, len(fit.basis.origin) + index),
        approximate=fit.approximate or not fit.objective.intercept,  # the rows' sums then have no column of ones
    )


def with_origins(fit: Fit, sample: Batch) -> Fit:
    """Return the fit with an origin from the sample for each dense column that has had no value so far."""
    unknown = fit.statistics.moments[TOTAL] == 0
    origin = np.where(unknown, Statistics.about(sample).origin, fit.statistics.origin)
    basis = replace(fit.basis, origin=np.where(unknown, origin * fit.objective.intercept, fit.basis.origin))
    return replace(fit, statistics=replace(fit.statistics, origin=origin), basis=basis)


def with_labels(fit: Fit, loss: Loss, layout: Layout) -> Fit:
    """Return the fit with this loss, for the labels that the scan has found. The earlier rows lack the new ones."""
    if loss != fit.objective.loss:
        to_old = earlier_rows.margin_map(fit.objective.loss, loss)
        fit = replace(
            fit,
            objective=replace(fit.objective, loss=loss),
            earlier=earlier_rows.in_new_margins(fit.earlier, to_old) if fit.earlier else None,
            coefficients=fit.coefficients @ np.linalg.pinv(to_old).T,
        )
    statistics, old_classes, classes = fit.statistics, fit.earlier_classes, fit.statistics.classes
    has_new_outputs = 0 < len(old_classes) < len(classes) and len(classes) > 2
    if not (fit.earlier and fit.objective.intercept and has_new_outputs):
        return fit
    columns = (layout.width + layout.plain) * statistics.weight / statistics.observations(fit.objective.weight_kind)
    earlier, offsets = earlier_rows.with_absent_labels(fit.earlier, old_classes, classes, columns)
    coefficients = earlier_rows.start_new_labels(fit.coefficients, old_classes, classes)
    return replace(fit, earlier=earlier, class_offsets=offsets, coefficients=coefficients)
