"""Keeps the few rows that lie far out in a skewed column, and learns them again in turn.

They have the most say in the exact fit, but SGD would soon forget them, and under a log link then predict absurdly for
them: without this, the loss on a log-normal column was up to 49 times the least. Each counts with the weight that it
has among all rows so far. How far out a row lies is its `size_of`.
"""

import numpy as np

from streamgd.batches.batch import OFFSET, TARGET, WEIGHT, Batch, Sparse
from streamgd.core.arrays import Array
from streamgd.jit import helper, spans, total
from streamgd.objective.losses import GRADIENT, MARGIN, row_loss
from streamgd.solvers.sgd.kernel.context import StepContext, StepFeatures, learning_rate
from streamgd.solvers.sgd.kernel.damping import implicit_share
from streamgd.solvers.sgd.kernel.directions import add_multiple, project, shift
from streamgd.solvers.sgd.kernel.gains import dense_leverage
from streamgd.solvers.sgd.kernel.margins import margin_of
from streamgd.solvers.sgd.kernel.rescaling import mean_weight_of
from streamgd.solvers.sgd.state import AVERAGE, GAIN, TAIL_ROWS, VALUE, Tail
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import expand

NO_ROW = -1
_MOVED_UP = 8  # too few to pass for a change in the data, should they be outliers
LARGE = 7.0**4
"""The size of a row with one value that is seven standard deviations out."""


def far_rows_early(batch: Batch, order: Array) -> Array:
    """Return the order with the farthest rows moved up. One that came last would leave no time to adapt to it."""
    deviations = np.nan_to_num(batch.dense[:, 1:] - Statistics.about(batch).origin[1:], copy=False)
    np.square(deviations, out=deviations)
    deviations /= deviations.mean(axis=0) + 1e-300
    sizes = np.einsum("ij,ij->i", deviations, deviations)[order]
    far = sizes > max(LARGE, np.sort(sizes)[-1 - _MOVED_UP :][0])
    places = np.linspace(0.05, 0.15, np.count_nonzero(far)) * np.count_nonzero(~far)
    return np.insert(order[~far], places.astype(int), order[far])


def widened(tail: Tail, features: int) -> Tail:
    """Return the tail with places for at least so many sparse features in a row."""
    if (more := features - tail.indices.shape[1]) <= 0:
        return tail
    return tail._replace(
        indices=np.pad(tail.indices, [(0, 0), (0, more)]), amounts=np.pad(tail.amounts, [(0, 0), (0, more)])
    )


def as_batch(tail: Tail) -> Batch:
    """Return a view of the tail as a batch, in which each row's sparse features are followed by unused ones."""
    starts = np.arange(TAIL_ROWS + 1) * tail.indices.shape[1]
    return Batch.of_numbers(tail.values)._replace(sparse=Sparse(starts, tail.indices.ravel(), tail.amounts.ravel()))


def farthest(first: Tail, second: Tail, since: int) -> Tail:
    """Return a tail of the farthest among the first's rows and those of the second that came after row `since`."""
    features = max(first.indices.shape[1], second.indices.shape[1])
    second = second._replace(sizes=second.sizes * (second.arrivals > since))
    both = Tail(*map(np.concatenate, zip(widened(first, features), widened(second, features), strict=True)))
    chosen = np.argsort(-both.sizes, kind="stable")[:TAIL_ROWS]
    return Tail(*(array[chosen] for array in both))


@helper
def size_of(features: StepFeatures) -> float:
    """Return the sum of a row's fourth powers, in which one large value stands out from any number of usual ones."""
    z, u, fourths = features.row.z, features.u, 0.0
    for j in spans(1, len(z)):
        square = z[j] * z[j]
        fourths += square * square
    for m in spans(1, len(u)):
        square = u[m] * u[m]
        fourths += square * square
    return total(fourths)


@helper
def keep_if_far(c: StepContext, values: Array, count: int, size: float) -> int:
    """Let the row take the place of a nearer one in the tail, and return that place or NO_ROW."""
    tail, row, place = c.state.tail, c.scratch.features.row, 0
    for other in range(TAIL_ROWS):
        place = other if tail.sizes[other] < tail.sizes[place] else place
    if size <= tail.sizes[place] or count > tail.indices.shape[1]:
        return NO_ROW
    tail.sizes[place] = size
    tail.arrivals[place] = c.counters.rows
    tail.lengths[place] = count
    for j in range(tail.values.shape[1]):
        tail.values[place, j] = values[j]
    for a in range(count):
        tail.indices[place, a] = row.active[a]
        tail.amounts[place, a] = row.amounts[a]
    return place


@helper
def next_turn(c: StepContext) -> tuple[int, float]:
    """Move on to the next kept row. Returns its place, and the share of its weight that is due since its last turn."""
    interval = int(min(max(c.counters.seen / 2048, 8), 256))
    c.replay.due = c.counters.rows + interval
    c.replay.turn = (c.replay.turn + 1) % TAIL_ROWS
    return c.replay.turn, min(1.0, interval * TAIL_ROWS / c.counters.seen)


@helper
def replay(c: StepContext, place: int, share: float) -> None:
    """Step the dense weights on a kept row, at this share of its weight. No counter changes."""
    state, features, out = c.state, c.scratch.replayed, c.scratch.spare
    tail, values = state.tail, state.tail.values[place]
    if c.counters.rows - tail.arrivals[place] > c.method.memory:
        tail.sizes[place] = 0
        return
    features.row.z[0] = c.objective.intercept
    expand(c.scratch.tail, place, state.scaling, features.row)
    project(state.directions, features.row.z, features.u)
    count, y = tail.lengths[place], values[TARGET]
    tail.sizes[place] = size_of(features)
    out[MARGIN, 0] = values[OFFSET] + margin_of(c, 0, VALUE, features.row, count)
    row_loss(c.loss, y, out)
    leverage = dense_leverage(c, 0, features)
    step = learning_rate(c) * share * values[WEIGHT] / mean_weight_of(c)
    step *= out[GRADIENT, 0] * implicit_share(c, values, out, 0, step * leverage)
    margin = out[MARGIN, 0] - step * leverage
    average = values[OFFSET] + margin_of(c, 0, AVERAGE, features.row, count)
    _convert_to_path(c, features)
    path = features.row.z
    shift(c.rule, state.dense[0], path, -step)
    # Averages remember the time before the row came, and an exponential does not forgive that.
    if c.objective.log_link and leverage > 0 and average > margin + 1:
        out[MARGIN, 0] = margin
        tolerated = 2 * row_loss(c.loss, y, out) + 8 * c.estimates.dispersion
        out[MARGIN, 0] = average
        if row_loss(c.loss, y, out) > tolerated:
            add_multiple(state.dense[0, AVERAGE], path, (margin - average) / leverage)


@helper
def _convert_to_path(c: StepContext, features: StepFeatures) -> None:
    """Replace the row's numbers by how a unit of gradient moves the dense weights."""
    z, gains = features.row.z, c.state.dense[0, GAIN]
    z[0] *= gains[0]
    for j in spans(1, len(z)):
        z[j] = z[j] * gains[j]
    for m in range(len(c.state.directions)):
        add_multiple(z, c.state.directions[m], c.state.along[0, GAIN, 1 + m] * features.u[1 + m])
