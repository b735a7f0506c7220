"""A full-pass solver as JSON values and arrays. The keys are part of the model file; docs/solvers.md lists them."""

from dataclasses import asdict
from typing import Any

import numpy as np

from streamgd.arrays import Array, require
from streamgd.buffers import zeros
from streamgd.objective.objective import Limits, Objective
from streamgd.solvers.basis import Basis
from streamgd.solvers.confounding import Confounding
from streamgd.solvers.fullpass import FullPass
from streamgd.solvers.quadratic import TOTALS, Quadratic
from streamgd.solvers.solver import State
from streamgd.solvers.start import FULL_PASS
from streamgd.solvers.statistics import Statistics


def state(solver: FullPass) -> State:
    """A finished solver keeps one quadratic, which is all that errors and learning on need."""
    objective, basis, statistics = solver.objective, solver.basis, solver.statistics
    finished = solver.done and solver.best
    quadratics = {"best": solver.best} | ({} if finished else {"running": solver.running, "earlier": solver.earlier})
    return {
        "solver": solver.name,
        **objective.state(),
        "limits": asdict(solver.limits),
        "basis": basis.state(),
        "statistics": statistics_state(statistics),
        "coefficients": solver.coefficients,
        **{key: packed(rows, solver.coefficients) for key, rows in quadratics.items() if rows},
        "strengths": solver.strengths,
        "validated": solver.validated,
        "variances": solver.variances,
        "freedoms": solver.freedoms,
        "reshrinks": solver.reshrinks,
        "confounding": solver.confounding and _confounding_state(solver.confounding),
        "directions": solver.directions,
        "last_pulled": solver.last_pulled,
        "may_refine": bool(solver.may_refine),
        "earlier_classes": solver.earlier_classes,
        "class_offsets": solver.class_offsets,
        "approximate": bool(solver.approximate),
        "step": solver.step,
        "passes": solver.passes,
        "first_loss": float(solver.first_loss),
        "done": bool(solver.done),
        "converged": bool(solver.converged),
        **solver.own_state(),
    }


def restore(state: State) -> FullPass:
    """Raises ValueError, TypeError or LookupError unless the parts fit together: kernels check no index."""
    objective = Objective.restore(state)
    loss = objective.loss
    coefficients = _floats(state["coefficients"], None, loss.outputs)
    statistics = restored_statistics(state["statistics"])
    width = len(statistics.origin)
    require(loss.outputs >= 1, 1 <= width <= len(coefficients))
    stored = {key: unpacked(state[key], coefficients, width) for key in ("running", "best", "earlier") if key in state}
    solver = FULL_PASS[state["solver"]](
        objective=objective,
        limits=Limits(**state["limits"]),
        basis=Basis.restore(state["basis"], objective.intercept, width),
        statistics=statistics,
        coefficients=coefficients,
        running=stored.get("running") or Quadratic.empty(coefficients[:0], 0),
        best=stored.get("best"),
        earlier=stored.get("earlier"),
        strengths=_floats(state["strengths"], None),
        validated=_floats(state.get("validated", np.zeros(0)), None),
        variances=_floats(state["variances"], None),
        freedoms=_floats(state["freedoms"], None),
        reshrinks=int(state["reshrinks"]),
        confounding=state["confounding"] and _confounding(state["confounding"]),
        directions=_floats(state["directions"], None, None),
        last_pulled=int(state["last_pulled"]),
        may_refine=bool(state["may_refine"]),
        earlier_classes=_floats(state["earlier_classes"], None),
        class_offsets=_floats(state["class_offsets"], None),
        approximate=bool(state["approximate"]),
        step=int(state["step"]),
        passes=int(state["passes"]),
        first_loss=float(state["first_loss"]),
        done=bool(state["done"]),
        converged=bool(state["converged"]),
    )
    require(solver.done or len(solver.running.coefficients) >= width, len(solver.class_offsets) in (0, loss.outputs))
    require(not solver.running.products.size or solver.running.products.shape == solver.directions.shape)
    solver.restore_own(state)
    return solver


def statistics_state(statistics: Statistics) -> State:
    return vars(statistics) | {"rows": int(statistics.rows)}


def restored_statistics(stored: State) -> Statistics:
    origin = _floats(stored["origin"], None)
    return Statistics(
        origin,
        moments=_floats(stored["moments"], 3, len(origin)),
        counts=_floats(stored["counts"], None),
        classes=_floats(stored["classes"], None),
        rows=int(stored["rows"]),
        usual=_floats(stored["usual"], None),
        excess=_floats(stored.get("excess", np.zeros(0)), None),
    )


def _confounding_state(found: Confounding) -> State:
    return {
        "products": found.products,
        "features": found.features,
        "fits": found.fits,
        "unexplained": found.unexplained,
        "precisions": found.precisions,
        "residuals": found.residuals,
        "directions": found.directions,
    }


def _confounding(stored: State) -> Confounding:
    fits = _floats(stored["fits"], None, len(stored["features"]))
    size, count = fits.shape
    return Confounding(
        products=int(stored["products"]),
        features=_indices(stored["features"], size),
        fits=fits,
        unexplained=_floats(stored["unexplained"], count),
        precisions=_floats(stored["precisions"], count),
        residuals=_floats(stored["residuals"], size, None),
        directions=_floats(stored["directions"], size, None),
    )


def packed_triangle(matrix: Array) -> State:
    """The lower triangle by rows, without its zeros, such as those between the levels of one column."""
    triangle = matrix[np.tri(len(matrix), dtype=bool)]
    return {"size": len(matrix), "present": np.packbits(triangle != 0), "values": triangle[triangle != 0]}


def packed(rows: Quadratic, coefficients: Array) -> State:
    return {
        **({} if np.array_equal(rows.coefficients, coefficients) else {"coefficients": rows.coefficients}),
        "totals": rows.totals,
        "gradient": rows.gradient,
        "diagonal": rows.diagonal,
        "curvature": packed_triangle(rows.matrix),
        "constants": rows.constants,
        "products": rows.products,
        "blocks": rows.blocks,
    }


def unpacked(stored: State, coefficients: Array, width: int) -> Quadratic:
    outputs, triangle = coefficients.shape[1], stored["curvature"]
    coefficients = _floats(stored.get("coefficients", coefficients), None, outputs)
    size = int(triangle["size"])
    entries = size * (size + 1) // 2
    require(
        size in (0, width * outputs, coefficients.size),
        size <= coefficients.size,
        len(triangle["present"]) == -(-entries // 8),
    )
    present = np.tri(size, dtype=bool)
    present[np.tri(size, dtype=bool)] = np.unpackbits(triangle["present"], count=entries)
    matrix = np.zeros((size, size))
    matrix[present] = _floats(triangle["values"], int(present.sum()))
    gradient, diagonal = (_floats(stored[key], *coefficients.shape) for key in ("gradient", "diagonal"))
    totals = _floats(stored["totals"], TOTALS)
    constants, products = _indices(stored["constants"], len(coefficients)), _floats(stored["products"], None, None)
    blocks = _floats(stored["blocks"], None, None, None)
    require(not blocks.size or blocks.shape in ((outputs, width, width), (1, width, width)))
    return Quadratic(coefficients, totals, gradient, diagonal, matrix, constants, products, blocks)


def _floats(array: Any, *shape: int | None) -> Array:
    """A copy that is laid out as kernels need. None in the shape is any length."""
    require(all(wanted in (None, found) for wanted, found in zip(shape, np.shape(array), strict=True)))
    copy = zeros(array.shape)
    copy[...] = array
    return copy


def _indices(array: Any, stop: int) -> Array:
    require(np.ndim(array) == 1 and array.dtype.kind == "i" and ((array >= 0) & (array < stop)).all())
    return np.array(array, np.int64)
