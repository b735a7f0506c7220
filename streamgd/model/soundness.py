"""What must hold of a model that is saved or loaded. Kernels do not check their indices, so this does."""

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import TARGET
from streamgd.model.fit import Fit
from streamgd.solvers.sgd.solver import SGD


def is_finite(fit: Fit) -> bool:
    solver = fit.solver
    if isinstance(solver, SGD):
        return solver.is_finite
    return solver is None or bool(np.isfinite(solver.point.min(initial=0)) and np.isfinite(solver.point.max(initial=0)))


def _require(*conditions: object) -> None:
    if not all(conditions):
        raise ValueError("the arrays do not fit together")


def _within(array: Array, start: int, stop: int) -> bool:
    return array.dtype.kind == "i" and bool(((start <= array) & (array < stop)).all())


def check_shapes(fit: Fit) -> None:
    encoder, width = fit.encoder, len(fit.encoder.gaps)
    _require(fit.settings, fit.first_rows is None or fit.first_rows.shape[1:] == (TARGET + width,))
    for solver in filter(None, (fit.solver, fit.best)):
        statistics, loss = solver.statistics, solver.objective.loss
        _require(statistics.origin.shape == (width,), statistics.moments.shape == (3, width))
        _require(loss.outputs >= 1, loss.classifies == bool(encoder.target.most_labels))
        if isinstance(solver, SGD):
            _check_sgd(solver, len(encoder.factors), len(encoder.target.labels))
        else:
            solver.check(encoder.layout())


def _check_sgd(solver: SGD, columns: int, labels: int) -> None:
    """`stored.restore` has checked the solver's arrays against each other."""
    _require(len(solver.arrays.levels) == columns, len(solver.statistics.classes) >= labels)
