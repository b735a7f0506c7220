"""New levels: where their weights start, and the *unseen* weight that stands in for a level that was never learned.

The unseen weight is what makes such a level predict like an average row.
"""

from streamgd.batches.batch import MANY_LEVELS, TARGET
from streamgd.core.arrays import Array
from streamgd.jit import helper
from streamgd.objective.losses import CURVATURE, GRADIENT, MARGIN, row_loss
from streamgd.solvers.sgd.kernel.beliefs import block_at
from streamgd.solvers.sgd.kernel.context import StepContext
from streamgd.solvers.sgd.kernel.margins import reported, sparse_weight
from streamgd.solvers.sgd.state import AVERAGE, COUNT, EXTRA, FIRST_FACTOR, VALUE

_ALL_ROWS = 8192  # so many are all used for the unseen weights, and later ones are sampled
_GOLDEN = 40_503  # 2^16 / the golden ratio, whose multiples fall in step with no period of the data


@helper
def start_new_features(c: StepContext, start: int, stop: int) -> None:
    """Start the weights of those of the row's sparse features, from `start` to `stop`, that have learned nothing.

    A belief is told its block. Under the other rules but the textbook's, a level starts at its factor's unseen weight.
    """
    state, active, factors = c.state, c.scratch.features.row.active, len(c.state.levels)
    for a in range(start, stop):
        if active[a] < 0 or state.sparse[active[a], 0, COUNT] > 0:
            continue
        if a < factors:
            count_new_level(c, a)
        if c.rule.second_order:
            state.owners[active[a]] = block_at(a, factors)
        elif not c.rule.textbook:
            for k in range(len(state.dense)):
                state.sparse[active[a], k, VALUE] = state.sparse[active[a], k, AVERAGE] = state.unseen[a, k]
                if c.rule.lazy:
                    state.sparse[active[a], k, EXTRA] = state.unseen[a, k]


@helper
def count_new_level(c: StepContext, factor: int) -> None:
    """Count a level. Once the factor is large, an unseen level's weight is the mean of its prior."""
    state = c.state
    state.levels[factor] += 1
    if state.levels[factor] == MANY_LEVELS + 1:
        for k in range(len(state.dense)):
            state.unseen[factor, k] = state.centers[k, FIRST_FACTOR + factor]


@helper
def track_unseen_levels(c: StepContext, values: Array, share: float) -> None:
    """Move each small factor's unseen weight towards the one that would fit best in place of all its levels.

    That is their mean only where the loss is a parabola. Elsewhere one level without events would drag the mean down.
    """
    state = c.state
    _, active, amounts = c.scratch.features.row
    curved = c.objective.likelihood and not c.objective.identity_link
    if curved and c.counters.seen > _ALL_ROWS:  # it costs a loss for each factor, so a sample of the rows must do
        chance = max(1 / 32, _ALL_ROWS / c.counters.seen)
        if (c.counters.rows * _GOLDEN) & 0xFFFF >= chance * 0x10000:
            return
        share = min(1.0, share / chance)
    for a in range(len(state.levels)):
        if active[a] < 0 or state.levels[a] > MANY_LEVELS:
            continue
        if curved and amounts[a] == 1:
            _step_unseen(c, values, a, share)
        else:
            for k in range(len(state.dense)):
                state.unseen[a, k] += _distance_from_unseen(c, a, k) * share


@helper
def _distance_from_unseen(c: StepContext, factor: int, k: int) -> float:
    """Return the weight of the row's level in output k, less the factor's unseen weight."""
    index = c.scratch.features.row.active[factor]
    if c.rule.second_order:
        weight = sparse_weight(c, k, VALUE, index, factor)
    else:
        w = c.state.sparse[index, k]
        weight = reported(not c.rule.textbook, c.objective.l1 > 0, w[VALUE] * c.penalties.decay, w[AVERAGE])
    return float(weight - c.state.unseen[factor, k])


@helper
def _step_unseen(c: StepContext, values: Array, factor: int, share: float) -> None:
    """Step the unseen weight on what hiding the row's level adds to its gradient, in which the target cancels."""
    out, spare, outputs = c.scratch.out, c.scratch.spare, len(c.state.dense)
    for k in range(outputs):
        spare[MARGIN, k] = out[MARGIN, k] - _distance_from_unseen(c, factor, k)
    row_loss(c.loss, values[TARGET], spare)
    for k in range(outputs):
        curvature = max(c.estimates.curvature, out[CURVATURE, k] / (20 if outputs == 1 else 1), 1e-100)
        step = share * (out[GRADIENT, k] - spare[GRADIENT, k]) / curvature
        most = abs(out[MARGIN, k] - spare[MARGIN, k]) if outputs == 1 else 1.0
        c.state.unseen[factor, k] += min(max(step, -most), most)
