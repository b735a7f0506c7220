"""How sure the rule `adaptive` is of a margin, if its weights are taken to be independent."""

from streamgd.batches.batch import Batch
from streamgd.jit import Bound, kernel, reference
from streamgd.solvers.sgd.kernel.beliefs import block_at
from streamgd.solvers.sgd.optimizer import SGD
from streamgd.solvers.sgd.state import (
    CURVATURES,
    PRECISION,
    PRIOR,
    SETTING,
    SGDState,
    usual_curvature,
    usual_dispersion,
)
from streamgd.solvers.weights import RowFeatures, expand, scratch_for


def margin_variance(sgd: SGD, row: Batch) -> Bound:
    """Return a call that finds the variance of the first margin of whichever row is in that batch."""
    return first_variance.bind(sgd.arrays.aligned(), row, scratch_for(row), sgd.objective.loss.classifies)


@kernel
def first_variance(parts: SGDState, batch: Batch, row: RowFeatures, classifies: bool) -> float:
    """A weight's variance is the dispersion over its precision. A dense one has a prior of one usual row."""
    state, estimates = reference(parts), parts.estimates[0]
    z, active, amounts = row
    z[0] = 1
    count = expand(batch, 0, state.scaling, row)
    summed = 0.0
    for j in range(len(z)):
        summed += z[j] ** 2 / (state.dense[0, CURVATURES, j] + usual_curvature(estimates) + 1e-100)
    for a in range(count):
        precision = state.blocks[PRIOR, SETTING, block_at(a, len(state.levels))]
        if 0 <= active[a] < len(state.sparse):
            precision += state.sparse[active[a], 0, PRECISION]
        summed += amounts[a] ** 2 / precision
    return summed * (1.0 if classifies else usual_dispersion(estimates))
