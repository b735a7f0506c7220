"""Makes one SGD state from several that began alike and then learned different rows, as a cluster's workers do.

Sums over rows are added. A weight is averaged by how many rows have moved it in each copy, so a level that only one
worker has met is kept whole.
"""

import copy

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.solvers.sgd.kernel.tails import farthest
from streamgd.solvers.sgd.optimizer import SGD
from streamgd.solvers.sgd.state import AVERAGE, COUNT, CURVATURES, EXTRA, PRECISION, SHIFT, SQUARES, VALUE, SGDState

_COUNTED = {  # the fields of records that add up over rows
    "counters": ("step", "rows", "seen", "distinct", "averaged", "loss", "weight"),
    "penalties": ("mass",),
    "outliers": ("count",),
}
_ESTIMATED = ("estimates", "calibration")  # the records that are averaged


class Merger:
    """Gathers the copies of one optimizer with `add`, and then gives it all that they have learned with `apply`."""

    def __init__(self, solver: SGD, layout: Layout) -> None:
        self._solver = solver
        self._layout = layout
        self._start = _fold_decay(copy.deepcopy(solver.arrays))
        self._merged = copy.deepcopy(self._start)
        traits = solver.method.traits
        self._means = [VALUE, AVERAGE]  # the fields of a weight that are averaged
        self._sums: list[int] = []  # and those that are added
        if traits.extra:
            self._means.append(EXTRA)
        if traits.mean_squares:
            self._means.append(SQUARES)
        else:
            self._sums.append(SQUARES)

    def add(self, learned: SGD) -> None:
        """Take in what one copy has learned since the start."""
        start, merged, other = self._start, self._merged, _fold_decay(learned.arrays)
        if not (rows := _increase(other, start, "seen")):
            return
        for record, names in _COUNTED.items():
            for name in names:
                getattr(merged, record)[name] += getattr(other, record)[name] - getattr(start, record)[name]
        share = rows / _increase(merged, start, "seen")
        for record in _ESTIMATED:
            for name in getattr(merged, record).dtype.names:
                _approach(getattr(merged, record)[name], getattr(other, record)[name], share)
        _approach(merged.unseen, other.unseen, share)
        _approach(merged.blocks, other.blocks, share)
        np.maximum(merged.extents, other.extents, out=merged.extents)
        np.maximum(merged.multiplier_extents, other.multiplier_extents, out=merged.multiplier_extents)
        self._add_dense(other, share)
        self._add_sparse(other)
        self._merged = merged._replace(tail=farthest(merged.tail, other.tail, int(start.counters["rows"][0])))

    def _add_dense(self, other: SGDState, share: float) -> None:
        """Take in a copy's dense weights. It has learned `share` of the rows that have been merged so far."""
        start, merged = self._start, self._merged
        for name in ("dense", "along"):
            ours, theirs, first = (getattr(state, name) for state in (merged, other, start))
            for field in self._means:
                if field == AVERAGE and self._solver.earlier:
                    counts = [state.counters["averaged"] for state in (merged, other, start)]
                    _add_to_mean(ours[:, field], theirs[:, field], first[:, field], counts)
                else:
                    _approach(ours[:, field], theirs[:, field], share)
            for field in (*self._sums, CURVATURES):
                ours[:, field] += theirs[:, field] - first[:, field]

    def _add_sparse(self, other: SGDState) -> None:
        """Take in a copy's sparse weights or beliefs."""
        ours, theirs, first = (state.sparse.transpose(2, 0, 1) for state in (self._merged, other, self._start))
        if self._solver.has_beliefs:
            np.copyto(self._merged.owners, other.owners, where=ours[COUNT, :, 0] == 0)
            for field in (SHIFT, PRECISION, COUNT):  # these are sums over rows
                ours[field] += theirs[field] - first[field]
            return
        for field in (*self._sums, COUNT):
            ours[field] += theirs[field] - first[field]
        gained = theirs[COUNT] - first[COUNT]
        share = np.divide(gained, ours[COUNT] - first[COUNT], out=np.zeros_like(gained), where=gained > 0)
        for field in self._means:
            if field == AVERAGE and self._solver.earlier:
                _add_to_mean(ours[field], theirs[field], first[field], [ours[COUNT], theirs[COUNT], first[COUNT]])
            else:
                _approach(ours[field], theirs[field], share)

    def apply(self) -> float:
        """Give the merged state to the optimizer that the copies came from, and return the mean loss of their rows."""
        merged, start = self._merged, self._start
        if not _increase(merged, start, "seen"):
            return 0.0
        for factor, group in enumerate(self._layout.groups[:-1]):
            merged.levels[factor] = max(merged.levels[factor], np.count_nonzero(merged.sparse[group, 0, COUNT]))
        merged.counters["due"] = 0
        self._solver.arrays = merged.aligned()
        return _increase(merged, start, "loss") / _increase(merged, start, "weight")


def _fold_decay(state: SGDState) -> SGDState:
    """Multiply the sparse weights by their common factor, in place, and return the state."""
    state.sparse[:, :, VALUE] *= state.penalties["decay"]
    state.penalties["decay"] = 1
    return state


def _increase(state: SGDState, start: SGDState, counter: str) -> float:
    """Return how much a counter has grown since the start."""
    return float(state.counters[counter][0] - start.counters[counter][0])


def _approach(mean: Array, value: Array, share: Array | float) -> None:
    """Move a mean by `share` towards a value, in place."""
    mean += (value - mean) * share


def _add_to_mean(mean: Array, theirs: Array, first: Array, counts: list[Array]) -> None:
    """Add the rows by which their mean differs from the first. `counts` has the rows of all three, afterwards."""
    total, their_count, first_count = counts
    excess = their_count * (theirs - mean) - first_count * (first - mean)
    mean += np.divide(excess, total, out=np.zeros_like(excess), where=total > 0)
