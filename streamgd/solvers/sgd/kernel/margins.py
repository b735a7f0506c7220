"""The weights and margins of the row at hand, for the parts of the kernel that judge or replay it."""

from streamgd.jit import helper
from streamgd.solvers.sgd.kernel.beliefs import block_at, mean_of
from streamgd.solvers.sgd.kernel.context import StepContext
from streamgd.solvers.weights import RowFeatures, dense_dot


@helper
def reported(averaged: bool, keeps_zeros: bool, value: float, average: float) -> float:
    """Return the weight that predictions use. That is its average, unless L1 holds it at 0 or the rule keeps none."""
    return average if averaged and not (keeps_zeros and value == 0) else value


@helper
def sparse_weight(c: StepContext, k: int, field: int, index: int, a: int) -> float:
    """Return the weight in output k of a row's a-th sparse feature, as it is (VALUE) or on average (AVERAGE)."""
    state, w = c.state, c.state.sparse[index, k]
    if c.rule.second_order:
        block = block_at(a, len(state.levels))
        return mean_of(w, block, state.blocks, state.centers, k, c.objective.l1 * c.counters.seen)
    return float(w[field])


@helper
def margin_of(c: StepContext, k: int, field: int, row: RowFeatures, count: int) -> float:
    """Return the product of a row with output k's weights, as they are (VALUE) or on average (AVERAGE)."""
    summed = 0.0
    for a in range(count):
        if row.active[a] >= 0:
            summed += sparse_weight(c, k, field, row.active[a], a) * row.amounts[a]
    return float(summed * (c.penalties.decay if c.rule.textbook else 1.0) + dense_dot(c.state.dense[k, field], row.z))
