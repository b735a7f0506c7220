"""What must hold of a model that is saved or loaded. Kernels do not check their indices, so this does."""

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import TARGET
from streamgd.features.lookup import BYTES, END, NAMES, OWNER, SLOT
from streamgd.model.fit import Fit
from streamgd.solvers.fullpass import FullPass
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
    encoder, vocabulary = fit.encoder, fit.encoder.vocabulary
    names, slots, width = vocabulary.names, vocabulary.size, 1 + len(encoder.terms.labels)
    _require(
        fit.settings,
        fit.first_rows is None or fit.first_rows.shape[1:] == (TARGET + width,),
        encoder.gaps.shape == (width,) and _within(encoder.gaps, -1, slots),
        vocabulary.counts.shape == (4,) and vocabulary.counts.min() >= 0 and vocabulary.budget.buckets > 0,
        (len(names), len(vocabulary.text)) == (vocabulary.counts[NAMES], vocabulary.counts[BYTES]),
        _within(names[:, SLOT], 0, slots) and vocabulary.hashed.stop <= slots,
        _within(np.diff(names[:, END], prepend=0, append=len(vocabulary.text)), 0, 1 << 31),
        list(vocabulary.owners.values()) == list(range(len(vocabulary.sizes))),
        np.array_equal(np.bincount(names[:, OWNER], minlength=len(vocabulary.sizes)), vocabulary.sizes),
    )
    for solver in filter(None, (fit.solver, fit.best)):
        statistics, loss = solver.statistics, solver.objective.loss
        _require(statistics.origin.shape == (width,), statistics.moments.shape == (3, width))
        _require(loss.outputs >= 1, loss.classifies == bool(encoder.target.most_labels))
        if isinstance(solver, SGD):
            _check_sgd(solver, width, len(encoder.terms.sparse), len(encoder.target.labels))
        else:
            _check_full_pass(solver, width, slots)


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


def _check_full_pass(solver: FullPass, width: int, slots: int) -> None:
    basis, outputs = solver.basis, solver.objective.loss.outputs
    _require(
        basis.origin.shape == (width,) and basis.mixes.shape == (len(basis.dependent), width),
        _within(basis.dependent, 0, width),
        solver.point.shape[1:] == (outputs,) and len(solver.point) <= width + slots,
    )
    for sums in filter(None, (solver.running, solver.best, solver.earlier)):
        _require(sums.point.shape == sums.gradient.shape == sums.diagonal.shape == (len(sums.point), outputs))
        _require(sums.matrix.shape == (sums.span * outputs,) * 2, sums.span <= len(sums.point) <= width + slots)
        _require(sums.span <= width or sums.span == len(sums.point))
