"""Levels that are new: where their weights start, and what stands in for one that was never learned."""

from streamgd.arrays import Array
from streamgd.batch import MANY_LEVELS, TARGET
from streamgd.jit import helper
from streamgd.objective.losses import CURVATURE, GRADIENT, MARGIN, row_loss
from streamgd.solvers.sgd.margins import reported
from streamgd.solvers.sgd.state import AVERAGE, COUNT, EXTRA, VALUE, Context

_GOLDEN = 40_503  # 2^16 / the golden ratio, whose multiples fall in step with no period of the data


@helper
def welcome(c: Context) -> None:
    """Count the row's levels that are new, and start them at their factors' averages."""
    state, active = c.state, c.room.features.row.active
    for a in range(len(state.levels)):
        if active[a] < 0 or state.sparse[active[a], 0, COUNT] > 0:
            continue
        state.levels[a] += 1
        for k in range(len(state.dense)):
            if state.levels[a] == MANY_LEVELS + 1:
                state.unseen[a, k] = 0
            if not c.rule.textbook:
                state.sparse[active[a], k, VALUE] = state.sparse[active[a], k, AVERAGE] = state.unseen[a, k]
            if c.rule.lazy:
                state.sparse[active[a], k, EXTRA] = state.unseen[a, k]


@helper
def follow_unseen(c: Context, values: Array, share: float) -> None:
    """Track the one weight that would fit as well as may be in place of all of a factor's few levels.

    That is their mean only where the loss is a parabola. Elsewhere one level without events would drag the mean down.
    """
    state, out, spare = c.state, c.room.out, c.room.spare
    _, active, amounts = c.room.features.row
    curved = c.settings.likelihood and not c.settings.identity_link and len(state.dense) == 1
    if curved and c.counters.seen > 1024:  # it costs a loss for each factor, so a sample of the rows must do
        chance = max(1 / 32, 1024 / c.counters.seen)
        if (c.counters.rows * _GOLDEN) & 0xFFFF >= chance * 0x10000:
            return
        share = min(1.0, share / chance)
    for a in range(len(state.levels)):
        for k in range(len(state.dense) if active[a] >= 0 and state.levels[a] <= MANY_LEVELS else 0):
            w = state.sparse[active[a], k]
            weight = reported(not c.rule.textbook, c.settings.l1 > 0, w[VALUE] * c.penalties.decay, w[AVERAGE])
            distance = weight - state.unseen[a, k]
            step = distance * share
            if curved and amounts[a] == 1:
                spare[MARGIN, 0] = out[MARGIN, 0] - distance
                row_loss(c.loss, values[TARGET], spare)
                curvature = max(c.estimates.curvature, out[CURVATURE, 0] / 20, 1e-100)
                step = share * (out[GRADIENT, 0] - spare[GRADIENT, 0]) / curvature
                step = min(max(step, -abs(distance)), abs(distance))
            state.unseen[a, k] += step
