"""Implicit steps, which follow the gradient where the step ends and so cannot overshoot (Toulis and Airoldi 2017).

Every rule but the textbook's takes them. A row's *leverage* q is how far a unit of gradient moves its margin. With the
curvature h, the implicit step is the plain one with its gradient damped by about 1 / (1 + q h).
"""

import math

from streamgd.batches.batch import TARGET
from streamgd.core.arrays import Array
from streamgd.jit import helper
from streamgd.objective.losses import CURVATURE, GRADIENT, MARGIN, REACH, expected_curvature, row_loss
from streamgd.solvers.sgd.kernel.beliefs import Message, overlap_of, revise_entries, revise_levels
from streamgd.solvers.sgd.kernel.context import NO_TILE, StepContext
from streamgd.solvers.sgd.kernel.gains import dense_leverage, find_sparse_gains
from streamgd.solvers.sgd.kernel.tiles import keep_message
from streamgd.solvers.sgd.state import COUNT, usual_curvature

_LONG_STEP = 0.5  # over a longer one, an exponential is nothing like a parabola


@helper
def damp_and_revise(c: StepContext, values: Array, relative: float, rate: float, count: int, position: int) -> float:
    """Return the share of its gradient that the row applies to the weights that take steps.

    On the way it finds the gains of the row's sparse weights or, if they are beliefs, revises them. `relative` is the
    row's weight over the mean weight, and `position` is its place in a tile.
    """
    out, outputs, batch_size = c.scratch.out, len(c.state.dense), c.method.batch_size
    step, least = relative * min(2, outputs), 1.0  # of many classes, two move apart at once
    for k in range(outputs):
        leverage = shared = rate * dense_leverage(c, k, c.scratch.features)
        if count and c.rule.second_order:
            leverage += c.scratch.variances[k]
        elif count:
            leverage += rate * find_sparse_gains(c, k, count)
            if batch_size > 1:
                shared += rate * _shared_leverage(c, k, count)
        curvature = out[CURVATURE, k]
        kept = implicit_share(c, values, out, k, step * leverage)
        if count and c.rule.second_order:
            # The curvature of the parabola that would lead to the same place as the implicit step.
            secant = (curvature if c.objective.likelihood else usual_curvature(c.estimates)) * overlap_of(outputs)
            if kept < 1:
                secant = max(secant, (1 / kept - 1) / (step * leverage))
            message = Message(relative * out[GRADIENT, k], relative * secant, leverage * step / relative, relative)
            _revise(c, k, count, position, message)
        if batch_size > 1:
            # The other rows push too. Their share must not depend on this row's target, or it would bias.
            usual = expected_curvature(c.loss, out[MARGIN, k], curvature)
            usual = max(usual, math.sqrt(c.estimates.squared_gradient) / c.estimates.unit)
            kept /= 1 + kept * step * (batch_size - 1) * shared * usual
        least = min(least, kept)
    return least


@helper
def _shared_leverage(c: StepContext, k: int, count: int) -> float:
    """Return how far another row of the mini-batch is expected to move this one's margin through sparse weights."""
    _, active, amounts = c.scratch.features.row
    shared = 0.0
    for a in range(count):
        if active[a] >= 0:
            shared += c.scratch.gains[k, a] * amounts[a] ** 2 * c.state.sparse[active[a], k, COUNT] / c.counters.seen
    return shared


@helper
def _revise(c: StepContext, k: int, count: int, position: int, message: Message) -> None:
    """Give the row's message to its beliefs. In a tile, those about levels get it when the tile ends."""
    factors = len(c.state.levels)
    if position != NO_TILE:
        keep_message(c, position, message)
    elif factors:
        revise_levels(c, k, message)
    if count > factors:
        revise_entries(c, k, count, message)


@helper
def implicit_share(c: StepContext, values: Array, out: Array, k: int, leverage: float) -> float:
    """Return the length of the implicit step in output k, as a share of the plain one. It stops at the loss's reach."""
    kept = 1 / (1 + leverage * out[CURVATURE, k])
    if c.objective.quadratic:
        return float(kept)
    distance = leverage * abs(out[GRADIENT, k])
    if c.objective.log_link and distance > _LONG_STEP:
        return float(_bisect_step(c, values, out, leverage) / distance)
    return float(min(kept, out[REACH, k] / distance) if out[REACH, k] > 0 else kept)


@helper
def _bisect_step(c: StepContext, values: Array, out: Array, leverage: float) -> float:
    """Return the distance d at which d = leverage * |the gradient there|. `out` is left with the curvature there."""
    margin, gradient = out[MARGIN, 0], out[GRADIENT, 0]
    sign = math.copysign(1.0, gradient)
    low, high = 0.0, min(leverage * abs(gradient), abs(margin) + 100)
    while high - low > 1e-3 + 1e-12 * high:
        middle = (low + high) / 2
        out[MARGIN, 0] = margin - sign * middle
        row_loss(c.loss, values[TARGET], out)  # read sooner, the target would cost every row a logarithm
        if middle < leverage * sign * out[GRADIENT, 0]:
            low = middle
        else:
            high = middle
    out[MARGIN, 0] = margin
    out[GRADIENT, 0] = gradient
    return float(low + high) / 2
