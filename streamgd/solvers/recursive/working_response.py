"""Turns a row's loss into a weighted squared error, so that any loss is learned by a rotation of the triangle.

As in iteratively reweighted least squares, the response is m - g / h and its weight h, for the loss's gradient g and
curvature h at a margin m. A row is seen only once, so m is the margin that it will have after it is learned.
"""

import math

from streamgd.batches.batch import TARGET, WEIGHT
from streamgd.core.arrays import Array
from streamgd.jit import helper
from streamgd.objective.losses import CURVATURE, GRADIENT, MARGIN, REACH
from streamgd.solvers.recursive.margins import (
    leverage_of,
    loss_at,
)
from streamgd.solvers.recursive.state import (
    Context,
)

_LEAST_CURVATURE = 1e-12  # keeps the response finite where the loss is flat


@helper
def working_response(c: Context, values: Array, fit: int, k: int) -> tuple[float, float]:
    """Return the response and the weight with which output k of a fit learns the row that has just been predicted."""
    out = c.scratch.single
    margin, y = one_against_rest(c, values, k)
    rivals = min(2, c.scratch.out.shape[1])  # a class's rival moves as far the other way
    moved = implicit_margin(c, margin, y, rivals * values[WEIGHT] * leverage_of(c, fit, k))
    loss_at(c, moved, y)
    curvature = max(out[CURVATURE, 0], _LEAST_CURVATURE)
    return c.scratch.out[MARGIN, k] + moved - margin - out[GRADIENT, 0] / curvature, curvature


@helper
def one_against_rest(c: Context, values: Array, k: int) -> tuple[float, float]:
    """Return the margin and the target of output k as a model of its own, in which a class stands against the rest."""
    out = c.scratch.out
    if out.shape[1] == 1:
        return out[MARGIN, 0], values[TARGET]
    others = 1e-300
    for m in range(out.shape[1]):
        others += out[CURVATURE, m] * (m != k)
    return math.log((out[CURVATURE, k] + 1e-300) / others), 1.0 * (values[TARGET] == k)


@helper
def implicit_margin(c: Context, margin: float, y: float, variance: float) -> float:
    """Return the margin m that a row has once it is learned, which solves m = margin - variance * gradient(m).

    `variance` is how far a gradient of 1 moves the margin. Newton's method finds m, kept within a bracket.
    """
    out = c.scratch.single
    moved = near = beyond = margin
    for turn in range(60):
        loss_at(c, moved, y)
        excess = moved - margin + variance * out[GRADIENT, 0]
        if turn == 0:
            beyond = margin - math.copysign(min(abs(excess), 2 * out[REACH, 0]), excess)
        elif excess * (beyond - margin) > 0:
            beyond = moved
        else:
            near = moved
        step = -excess / (1 + variance * out[CURVATURE, 0])
        if abs(step) <= (1e-3 * out[REACH, 0] if c.settings.identity_link else 0.02):
            return float(moved + step)
        inside = (moved + step - near) * (moved + step - beyond) < 0
        moved = moved + step if inside and turn % 4 < 3 else (near + beyond) / 2
    return moved
