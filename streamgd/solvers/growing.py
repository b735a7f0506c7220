"""How a full-pass model takes on columns and labels, before a warm start learns anything."""

from dataclasses import replace

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Batch, Layout
from streamgd.buffers import grown
from streamgd.objective.loss import Loss
from streamgd.solvers import earlier
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.statistics import TOTAL, Statistics


def add_numbers(solver: FullPass, place: int, first_values: Array) -> None:
    """Take in dense features that the earlier rows lacked."""
    origin = np.nan_to_num(first_values)
    solver.statistics.add_numbers(place, origin)
    solver.confounding = solver.confounding and solver.confounding.with_numbers(place, len(origin))
    solver.basis = solver.basis.with_numbers(place, origin)
    solver.earlier = solver.earlier and earlier.with_numbers(solver.earlier, place, len(origin))
    solver.start_at(np.insert(solver.coefficients, [place] * len(origin), 0, axis=0))


def were_missing(solver: FullPass, index: int) -> None:
    """All earlier rows had the feature of this index: a new column's missing flag or missing level."""
    if solver.earlier:
        statistics = solver.statistics
        statistics.counts = grown(statistics.counts, index + 1)
        statistics.counts[index] += statistics.weight
        solver.earlier = earlier.with_constant(solver.earlier, len(solver.basis.origin) + index)
        solver.approximate |= not solver.objective.intercept  # the rows' sums then have no column of ones


def place_origins(solver: FullPass, sample: Batch) -> None:
    """Give a typical value to each column that has had none."""
    unknown = solver.statistics.moments[TOTAL] == 0
    solver.statistics.origin = np.where(unknown, Statistics.about(sample).origin, solver.statistics.origin)
    origin = np.where(unknown, solver.statistics.origin * solver.objective.intercept, solver.basis.origin)
    solver.basis = replace(solver.basis, origin=origin)


def relabel(solver: FullPass, loss: Loss) -> None:
    """Follow new labels, before the first pass."""
    if loss != solver.objective.loss:
        margins = earlier.class_map(solver.objective.loss, loss)
        solver.objective = replace(solver.objective, loss=loss)
        solver.earlier = solver.earlier and earlier.relabelled(solver.earlier, margins)
        solver.start_at(solver.coefficients @ np.linalg.pinv(margins).T)


def place_new_classes(solver: FullPass, layout: Layout) -> None:
    """Once the labels are counted, account for the earlier rows having had none of the new ones."""
    statistics, before = solver.statistics, solver.earlier_classes
    if solver.earlier and solver.objective.intercept and 0 < len(before) < len(statistics.classes) > 2:
        enough = (layout.width + layout.plain) * statistics.weight / statistics.evidence
        solver.earlier, solver.class_offsets = earlier.without_classes(
            solver.earlier, before, statistics.classes, enough
        )
        solver.start_at(earlier.with_classes_placed(solver.coefficients, before, statistics.classes))
