"""Levels that are new: where their weights start, and what stands in for one that was never learned."""

from streamgd.batches.batch import MANY_LEVELS, TARGET
from streamgd.core.arrays import Array
from streamgd.jit import helper
from streamgd.objective.losses import CURVATURE, GRADIENT, MARGIN, row_loss
from streamgd.solvers.sgd.kernel.margins import reported, sparse_weight
from streamgd.solvers.sgd.state import AVERAGE, COUNT, EXTRA, FIRST_FACTOR, VALUE, StepContext

_ALL_ROWS = 8192
_GOLDEN = 40_503  # 2^16 / the golden ratio, whose multiples fall in step with no period of the data


@helper
def welcome(c: StepContext) -> None:
    """Count the row's levels that are new, and start them at their factors' averages."""
    state, active = c.state, c.scratch.features.row.active
    for a in range(len(state.levels)):
        if active[a] < 0 or state.sparse[active[a], 0, COUNT] > 0:
            continue
        state.levels[a] += 1
        for k in range(len(state.dense)):
            if state.levels[a] == MANY_LEVELS + 1:
                state.unseen[a, k] = state.centers[k, FIRST_FACTOR + a]
            if not (c.rule.textbook or c.rule.second_order):
                state.sparse[active[a], k, VALUE] = state.sparse[active[a], k, AVERAGE] = state.unseen[a, k]
            if c.rule.lazy:
                state.sparse[active[a], k, EXTRA] = state.unseen[a, k]


@helper
def follow_unseen(c: StepContext, values: Array, share: float) -> None:
    """Track the one weight that would fit as well as may be in place of all of a factor's few levels.

    That is their mean only where the loss is a parabola. Elsewhere one level without events would drag the mean down.
    """
    state = c.state
    _, active, amounts = c.scratch.features.row
    curved = c.settings.likelihood and not c.settings.identity_link
    if curved and c.counters.seen > _ALL_ROWS:  # it costs a loss for each factor, so a sample of the rows must do
        chance = max(1 / 32, _ALL_ROWS / c.counters.seen)
        if (c.counters.rows * _GOLDEN) & 0xFFFF >= chance * 0x10000:
            return
        share = min(1.0, share / chance)
    for a in range(len(state.levels)):
        if active[a] < 0 or state.levels[a] > MANY_LEVELS:
            continue
        if curved and amounts[a] == 1:
            _descend(c, values, a, share)
        else:
            for k in range(len(state.dense)):
                state.unseen[a, k] += _distance(c, a, k) * share


@helper
def _distance(c: StepContext, factor: int, k: int) -> float:
    """Of the weight of the row's level from that of an unseen one."""
    index = c.scratch.features.row.active[factor]
    if c.rule.second_order:
        weight = sparse_weight(c, k, VALUE, index, factor)
    else:
        w = c.state.sparse[index, k]
        weight = reported(not c.rule.textbook, c.settings.l1 > 0, w[VALUE] * c.penalties.decay, w[AVERAGE])
    return float(weight - c.state.unseen[factor, k])


@helper
def _descend(c: StepContext, values: Array, factor: int, share: float) -> None:
    """Follow what hiding the row's level adds to its gradient, which has none of the target's noise."""
    out, spare, outputs = c.scratch.out, c.scratch.spare, len(c.state.dense)
    for k in range(outputs):
        spare[MARGIN, k] = out[MARGIN, k] - _distance(c, factor, k)
    row_loss(c.loss, values[TARGET], spare)
    for k in range(outputs):
        curvature = max(c.estimates.curvature, out[CURVATURE, k] / (20 if outputs == 1 else 1), 1e-100)
        step = share * (out[GRADIENT, k] - spare[GRADIENT, k]) / curvature
        most = abs(out[MARGIN, k] - spare[MARGIN, k]) if outputs == 1 else 1.0
        c.state.unseen[factor, k] += min(max(step, -most), most)
