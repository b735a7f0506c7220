"""Extra steps for collinear columns, since steps along each column alone barely move where the columns hardly vary.

Each such *direction* of a sample is one more feature, of unit variance. It has its own gain, but no weight: a step
along it moves the columns' weights. The model stays the same model, and other data pays nothing.
"""

import numpy as np

from streamgd.batches.batch import Batch, Layout
from streamgd.core.arrays import Array
from streamgd.jit import helper, spans
from streamgd.objective.links import LOG
from streamgd.objective.objective import Objective
from streamgd.solvers.sgd.rules import Traits
from streamgd.solvers.sgd.state import EXTRA, GAIN, PENDING, VALUE
from streamgd.solvers.weights import CENTER, FILL, INVERSE, dense_dot

_NARROW = 0.1  # the variance of a mix of standardised columns, below which it gets steps of its own
_NARROW_UNDER_LOG = 0.3  # the few rows with large predictions have most of the curvature, and vary less
_DEPENDENT = 1e-9  # a mix with less variance is rounding, and has nothing to learn
MOST_DIRECTIONS = 8  # they fill one vector
MOST_COLUMNS = 200  # with more, the sample is too short for their correlations
_SAMPLE_ROWS = 4096


def thinned(sample: Batch) -> Batch:
    """Return evenly spaced rows of a sample, as many as are needed for its correlations."""
    return sample.take(slice(None, None, 1 + sample.rows // _SAMPLE_ROWS))


def standardised(sample: Batch, scaling: Array) -> Array:
    """Return the dense features as kernels see them, with 0 in the intercept's place."""
    z = np.where(np.isnan(sample.dense), scaling[FILL], sample.dense)
    z -= scaling[CENTER]
    z *= scaling[INVERSE]
    z[:, 0] = 0
    return np.asarray(z)


def narrow_directions(z: Array, objective: Objective) -> Array:
    """Return the eigenvectors of the columns' correlations that have the least variance, each scaled to make it 1."""
    rows, width = z.shape
    if width > MOST_COLUMNS or rows < 10 * width or objective.is_penalised:
        return np.zeros((0, width))
    products = z.T @ z / rows
    # The sample's own spreads, since a rare large value that it lacks makes no column narrow.
    spreads = np.sqrt(np.diag(products))
    inverse = np.divide(1, spreads, out=np.zeros(width), where=spreads > 0)
    variances, vectors = np.linalg.eigh(products * inverse * inverse[:, None])
    narrow = _NARROW_UNDER_LOG if objective.loss.link is LOG else _NARROW
    chosen = np.flatnonzero((variances > _DEPENDENT) & (variances < narrow))[:MOST_DIRECTIONS]
    return np.asarray((vectors[:, chosen] / np.sqrt(variances[chosen])).T * inverse)


def explained_shares(z: Array, sample: Batch, layout: Layout) -> Array:
    """Return, for each column, the largest share of its variance that lies between the levels of a factor."""
    most, (rows, width) = np.zeros(z.shape[1]), z.shape
    if width > MOST_COLUMNS + MOST_DIRECTIONS or not layout.plain:
        return most
    columns = np.ascontiguousarray((z - z.mean(axis=0)).T)
    squares = (columns**2).sum(axis=1) + 1e-100
    for levels in sample.levels.T[: layout.plain]:
        _, level, counts = np.unique(levels, return_inverse=True, return_counts=True)
        if len(counts) < 0.9 * rows:
            between = np.array([np.bincount(level, column) ** 2 @ (1 / counts) for column in columns])
            most = np.maximum(most, 1 - (1 - between / squares) * (rows - 1) / (rows - len(counts)))
    return np.minimum(most, 1)


@helper
def project(directions: Array, z: Array, u: Array) -> None:
    """Put how far the row z lies along each direction into u."""
    for m in range(len(directions)):
        u[1 + m] = dense_dot(directions[m], z)


@helper
def add_multiple(weights: Array, vector: Array, times: float) -> None:
    """Add `times` the vector to the weights."""
    weights[0] += times * vector[0]
    for j in spans(1, len(vector)):
        weights[j] += times * vector[j]


@helper
def shift_along(rule: Traits, w: Array, directions: Array, along: Array, rate: float) -> None:
    """Move one output's dense weights by the gradients that have been gathered along the directions."""
    for j in spans(1, w.shape[1]):
        change = 0.0
        for m in range(len(directions)):
            change += along[GAIN, 1 + m] * along[PENDING, 1 + m] * directions[m][j]
        w[VALUE][j] -= rate * change
        if rule.lazy:
            w[EXTRA][j] -= rate * change
    change_of_intercept = 0.0
    for m in range(len(directions)):
        change_of_intercept += along[GAIN, 1 + m] * along[PENDING, 1 + m] * directions[m, 0]
    w[VALUE, 0] -= rate * change_of_intercept
    if rule.lazy:
        w[EXTRA, 0] -= rate * change_of_intercept
    for span in spans(1, along.shape[1]):
        along[PENDING][span] = 0.0


@helper
def shift(rule: Traits, w: Array, vector: Array, times: float) -> None:
    """Add `times` the vector to one output's dense weights, from outside the rule."""
    add_multiple(w[VALUE], vector, times)
    if rule.lazy:
        add_multiple(w[EXTRA], vector, times)
