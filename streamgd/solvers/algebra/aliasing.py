"""Which coefficients give way where the data does not decide them all: the references, and dependent columns.

The two functions give `CholeskyFactor` its order and its floor.
"""

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array
from streamgd.objective.links import LOG
from streamgd.objective.loss import Loss
from streamgd.solvers.basis import Basis
from streamgd.solvers.statistics import SUM_OF_SQUARES, Statistics


def order(loss: Loss, statistics: Statistics, layout: Layout, fixed: Array | None = None) -> Array:
    """Return all features in an order in which each factor ends with its reference.

    That is the level that `fixed` marks, or the one that was asked for, or the one with the most weight or exposure.
    """
    sizes = grow_rows(statistics.exposures if loss.link is LOG else statistics.counts, layout.size)
    levels = []
    for group in layout.groups:
        keys = [sizes[group], np.isin(group, layout.references)]
        if fixed is not None:
            keys.append(fixed[layout.width + group])
        levels.append(layout.width + group[np.lexsort(keys)])
    return np.concatenate([np.delete(np.arange(layout.width + layout.size), np.concatenate(levels)), *levels])


def floors(basis: Basis, statistics: Statistics, curvature: float, size: int) -> Array:
    """Return for each feature the curvature that the rounding of the file's own numbers alone could produce.

    That is the intercept's `curvature` times the column's mean square times 1e-29, the square of a few roundings.
    """
    magnitudes = statistics.moments[SUM_OF_SQUARES] / statistics.weight + statistics.origin**2
    magnitudes[0] = 1
    floor = np.zeros(size)
    floor[1 : len(magnitudes)] = magnitudes[1:]
    floor[basis.dependent] += basis.mixes**2 @ magnitudes
    return 1e-29 * curvature * floor
