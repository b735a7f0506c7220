"""One SGD state from several that began alike and then learned different rows."""

import numpy as np

from streamgd.batch import Layout
from streamgd.solvers.sgd.control import AVERAGE, COUNT, EXTRA, SQUARES, VALUE
from streamgd.solvers.sgd.solver import SGD

_ADDED = ("step", "rows", "wild", "seen", "mass", "loss", "weight")
_AVERAGED = ("squared_slope", "curvature", "squared_error")


class Merger:
    """Each weight is averaged by how many rows have pushed it in each copy, so a level met once is kept whole."""

    def __init__(self, start: SGD, layout: Layout) -> None:
        self.start, self.layout = start, layout
        self.dense, self.sparse, self.unseen = (np.zeros_like(a) for a in (start.dense, start.sparse, start.unseen))
        self.counters, self.scaling = dict.fromkeys(_ADDED + _AVERAGED, 0), start.scaling
        self.moving = [field for field in (VALUE, AVERAGE, EXTRA) if field < start.method.fields]

    def add(self, copy: SGD) -> None:
        start = self.start
        if not (rows := copy.counter("seen") - start.counter("seen")):
            return
        for name in _ADDED:
            self.counters[name] += copy.counter(name) - start.counter(name)
        for name in _AVERAGED:
            self.counters[name] += rows * copy.counter(name)
        counts = copy.sparse[:, :, COUNT] - start.sparse[:, :, COUNT]
        copy.sparse[:, :, VALUE] *= copy.counter("decay")
        self.dense += rows * copy.dense
        self.unseen += rows * copy.unseen
        self.sparse[:, :, COUNT] += counts
        for field in [*self.moving, SQUARES]:
            self.sparse[:, :, field] += counts * copy.sparse[:, :, field]
        if start.method.rule != "adam":  # the others add squares up
            self.dense[:, SQUARES] += (1 - rows) * copy.dense[:, SQUARES] - start.dense[:, SQUARES]
            self.sparse[:, :, SQUARES] += (1 - counts) * copy.sparse[:, :, SQUARES] - start.sparse[:, :, SQUARES]
        self.scaling = copy.scaling

    def apply(self) -> float:
        """Make the starting solver the merged one. Returns the mean loss of the rows."""
        solver, rows, counts = self.start, self.counters["seen"], self.sparse[:, :, COUNT]
        if not rows:
            return 0.0
        adam = solver.method.rule == "adam"
        solver.sparse[:, :, VALUE] *= solver.counter("decay")
        for field in self.moving + [SQUARES] * adam:
            np.divide(self.sparse[:, :, field], counts, out=solver.sparse[:, :, field], where=counts > 0)
        for field in [VALUE, AVERAGE, EXTRA] + [SQUARES] * adam:
            solver.dense[:, field] = self.dense[:, field] / rows
        solver.sparse[:, :, COUNT] += counts
        if not adam:
            solver.dense[:, SQUARES] += self.dense[:, SQUARES]
            solver.sparse[:, :, SQUARES] += self.sparse[:, :, SQUARES]
        solver.unseen[:], solver.scaling[:] = self.unseen / rows, self.scaling
        for c, group in enumerate(self.layout.groups[:-1]):
            solver.levels[c] = max(solver.levels[c], np.count_nonzero(solver.sparse[group, 0, COUNT]))
        for name, value in self.counters.items():
            solver.control[name] = solver.counter(name) + value if name in _ADDED else value / rows
        solver.control["decay"], solver.control["due"] = 1, 0
        return float(self.counters["loss"] / self.counters["weight"])
