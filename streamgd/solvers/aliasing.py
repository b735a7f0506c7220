"""Which coefficients give way where the data does not decide them all: the references, and dependent columns."""

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Layout
from streamgd.buffers import grown
from streamgd.objective.links import LOG
from streamgd.objective.loss import Loss
from streamgd.solvers.basis import Basis
from streamgd.solvers.statistics import SUM_OF_SQUARES, Statistics

_AMPLE = 0.25  # of the most information that a level has
_TRACE = 1e-4  # of the same. A level without events is left with less when the fit ends.
_HALF_AN_EVENT = 0.5


def order(diagonal: Array, loss: Loss, statistics: Statistics, layout: Layout, fixed: Array | None = None) -> Array:
    """All features, such that each factor ends with its reference. `fixed` marks those that already are references.

    That is the level that was asked for, or else the one with the most weight or exposure. A level without events
    has no information, and would pass its uncertainty to all others.
    """
    sizes = grown(statistics.exposures if loss.link is LOG else statistics.counts, layout.size)
    event = _HALF_AN_EVENT * min(1.0, statistics.weight / max(1, statistics.rows))
    levels = []
    for group in layout.groups:
        own = diagonal[layout.width + group]
        most = own.max(axis=0, initial=0)
        enough = np.minimum(_AMPLE * most, np.maximum(event, _TRACE * most))
        shares = np.minimum(1, own / (enough + 1e-300)).min(axis=1)
        keys = [sizes[group], shares >= min(1, shares.max(initial=0)), np.isin(group, layout.references)]
        keys += [] if fixed is None else [fixed[layout.width + group]]
        levels.append(layout.width + group[np.lexsort(keys)])
    return np.concatenate([np.delete(np.arange(len(diagonal)), np.concatenate(levels)), *levels])


def floors(basis: Basis, statistics: Statistics, curvature: float, size: int) -> Array:
    """For each feature, the curvature that could be only the rounding of the file's own numbers."""
    magnitudes = statistics.moments[SUM_OF_SQUARES] / statistics.weight + statistics.origin**2
    magnitudes[0] = 1
    floor = np.zeros(size)
    floor[1 : len(magnitudes)] = magnitudes[1:]
    floor[basis.dependent] += basis.mixes**2 @ magnitudes
    return 1e-29 * curvature * floor
