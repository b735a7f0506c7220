"""Stores an `SGD` as JSON values and arrays. docs/internals/model-format.md lists the keys."""

from dataclasses import asdict
from typing import Any

import numpy as np

from streamgd.batches.buffers import zeros
from streamgd.core.arrays import Array, are_indices, require
from streamgd.objective.objective import Objective
from streamgd.solvers.sgd.optimizer import SGD
from streamgd.solvers.sgd.rules import RULES
from streamgd.solvers.sgd.schedules import SCHEDULES
from streamgd.solvers.sgd.settings import EpochPlan, Method
from streamgd.solvers.sgd.state import COUNTERS, DENSE_FIELDS, TAIL_ROWS, SGDState, Tail
from streamgd.solvers.sgd.warm_start import StartingModel
from streamgd.solvers.statistics import Statistics

_RECORDS = ("counters", "minibatch", "estimates", "penalties", "outliers", "replay", "calibration")
_ARRAYS = (
    *("scaling", "extents", "multiplier_extents", "dense", "sparse"),
    *("levels", "unseen", "blocks", "centers", "owners", "touched", "directions", "along"),
)


def state_of(solver: SGD) -> dict[str, Any]:
    """Return all of an optimizer but its objective. The arrays are its own, and no copies."""
    arrays, statistics, earlier = solver.arrays, solver.statistics, solver.earlier
    return {
        "method": asdict(solver.method),
        "course": asdict(solver.plan),
        "initial": solver.initial,
        "origin": statistics.origin,
        "moments": statistics.moments,
        "classes": statistics.classes,
        "surveyed_rows": statistics.rows,
        **{name: _values(getattr(arrays, name)) for name in _RECORDS},
        **{name: getattr(arrays, name) for name in _ARRAYS},
        "sparse": list(np.moveaxis(arrays.sparse, 2, 0)),  # apart, the fields that are alike are stored once
        "touched": arrays.touched[: arrays.minibatch["touched"][0]],
        "tail": arrays.tail._asdict() if arrays.tail.sizes.any() else None,
        "earlier": earlier and earlier._asdict() | {"counters": _values(earlier.counters)},
    }


def restore(objective: Objective, stored: dict[str, Any]) -> SGD:
    """Return the optimizer of a stored state. Parts that do not fit raise ValueError, TypeError or KeyError."""
    method, width = Method(**stored["method"]), len(stored["origin"])
    require(method.rule in RULES, method.schedule in SCHEDULES, method.batch_size >= 1, width >= 1)
    blank = SGDState.blank(width, objective.loss.outputs, len(stored["levels"]), method.fields)
    arrays = blank._replace(
        **{name: _record(stored[name], getattr(blank, name).dtype) for name in _RECORDS},
        **{name: stored[name] for name in _ARRAYS} | {"sparse": _interleaved(stored["sparse"])},
        tail=Tail(**stored["tail"]) if stored["tail"] else blank.tail,
    )
    earlier = stored["earlier"] and StartingModel(
        **stored["earlier"] | {"counters": _record(stored["earlier"]["counters"], COUNTERS)}
    )
    statistics = Statistics(
        stored["origin"], stored["moments"], classes=stored["classes"], rows=stored["surveyed_rows"]
    )
    solver = SGD(objective, method, statistics, arrays, EpochPlan(**stored["course"]), earlier, stored["initial"])
    _check(solver, blank)
    solver.grow(0)
    return solver


def _interleaved(fields: list[Array]) -> Array:
    """Return one array in which each weight's fields lie together."""
    return np.stack(fields, axis=2, out=zeros((*fields[0].shape, len(fields))))


def _values(record: Array) -> dict[str, Any]:
    """Return a record as a dict."""
    return dict(zip(record.dtype.names or (), record[0].item(), strict=True))


def _record(values: dict[str, Any], dtype: np.dtype[Any]) -> Array:
    """Return a dict as an array of one record."""
    return np.array([tuple(values[name] for name in dtype.names or ())], dtype)


def _check(solver: SGD, blank: SGDState) -> None:
    """Raise ValueError unless all shapes and indices fit together, since kernels check no index."""
    arrays, statistics, tail, loss = solver.arrays, solver.statistics, solver.arrays.tail, solver.objective.loss
    width, size, directions = len(statistics.origin), len(arrays.sparse), len(arrays.directions)
    shapes = {
        "sparse": (size, loss.outputs, solver.method.fields),
        "owners": (size if solver.has_beliefs else 0,),
        "touched": (arrays.minibatch["touched"][0],),
        "directions": (directions, width),
        "along": (loss.outputs, DENSE_FIELDS, 1 + directions),
        "indices": (TAIL_ROWS, tail.indices.shape[-1]),
        "amounts": (TAIL_ROWS, tail.indices.shape[-1]),
    }
    for owner, model, names in ((arrays, blank, _ARRAYS), (tail, blank.tail, Tail._fields)):
        for name in names:
            array, like = getattr(owner, name), getattr(model, name)
            require(array.dtype == like.dtype, array.shape == shapes.get(name, like.shape))
    require(
        statistics.origin.shape == (width,) and statistics.moments.shape == (3, width),
        len(statistics.classes) >= loss.labels if loss.classifies else not len(statistics.classes),
        are_indices(arrays.touched, 0, 2 * size) and len(np.unique(arrays.touched // 2)) == len(arrays.touched),
        are_indices(tail.indices[np.arange(tail.indices.shape[1]) < tail.lengths[:, None]], -1, size),
        are_indices(tail.lengths, 0, tail.indices.shape[1] + 1) and are_indices(arrays.replay["turn"], 0, TAIL_ROWS),
    )
    require(are_indices(arrays.owners, 0, arrays.blocks.shape[2]))
    if earlier := solver.earlier:
        require(
            earlier.moments.shape == earlier.scaling.shape == (3, earlier.dense.shape[1]),
            earlier.indices.dtype.kind == "i" and are_indices(earlier.indices, 0, size),
            earlier.sparse.shape == (len(earlier.indices), len(earlier.dense)),
            earlier.counts.shape == earlier.indices.shape,
        )
