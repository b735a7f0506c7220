"""What must hold of a model that is saved or loaded. Kernels do not check their indices, so this does."""

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import TARGET
from streamgd.model.fit import Fit
from streamgd.solvers.sgd.control import CONTROL, PENDING
from streamgd.solvers.sgd.rules import RULES
from streamgd.solvers.sgd.solver import SGD


def is_finite(fit: Fit) -> bool:
    solver = fit.solver
    arrays = [] if solver is None else [solver.dense, solver.sparse] if isinstance(solver, SGD) else [solver.point]
    return all(np.isfinite(array.min(initial=0)) and np.isfinite(array.max(initial=0)) for array in arrays)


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
            _check_sgd(solver, width, len(encoder.factors), len(encoder.target.labels))
        else:
            solver.check(encoder.layout())


def _check_sgd(solver: SGD, width: int, columns: int, labels: int) -> None:
    outputs, method, classes = solver.objective.loss.outputs, solver.method, len(solver.statistics.classes)
    touched = solver.touched[: solver.counter("touched")]
    _require(
        method.rule in RULES and solver.control.dtype == CONTROL and solver.counter("batch_size") == method.batch_size,
        classes >= labels if solver.objective.loss.classifies else not classes,
        solver.scaling.shape == (3, width) and solver.dense.shape == (outputs, PENDING + 1, width),
        solver.sparse.shape[1:] == (outputs, method.fields),
        solver.levels.shape == (columns,) and solver.unseen.shape == (columns, outputs),
        len(touched) == solver.counter("touched") and _within(touched, 0, 2 * len(solver.sparse)),
    )
