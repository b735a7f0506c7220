"""Finds the row's entries on the grids of curves and surfaces, with the helpers and the kernel that tables use."""

import math

import numpy as np

from streamgd.features.events.walk.arguments import KNOTS, LEVELS, WEEK, Walk
from streamgd.features.events.walk.indices import hash_name
from streamgd.features.terms.axes import cycle_position, knot_position
from streamgd.features.terms.grids import fill_grids
from streamgd.features.vocabulary.lookup import index_of
from streamgd.jit import helper, pointer

_fill_grids = fill_grids.as_helper()


@helper
def place_on_grids(w: Walk) -> None:
    """Find the row's position on each axis, and from those its entries."""
    for n in range(len(w.features.axes)):
        pointer(w.curves.positions, np.float64)[n] = _position(w, n)
    w.scratch.tally[0].grid_entries = _fill_grids(w.curves.grids, w.curves.entries)


@helper
def _position(w: Walk, n: int) -> float:
    """Return the row's position on axis n, or NaN if it has none."""
    plan, axis = w.features, w.features.axes[n]
    if axis.kind == LEVELS:
        start, length = w.scratch.spans[axis.source, 0], w.scratch.spans[axis.source, 1]
        special = index_of(plan.special_table, hash_name(axis.seed, w.scratch.text + start, length))
        return math.nan if special < 0 else float(plan.specials[special].place)
    value = w.scratch.numbers[axis.source]
    if axis.kind == KNOTS:
        return knot_position(value, plan.knots[axis.first_knot : axis.first_knot + axis.points], axis.if_missing)
    return float(cycle_position(value, axis.points, axis.points_in_a_day, axis.kind == WEEK))
