"""Ends a warm start with one model for the rows of earlier jobs and those of this one.

The weights go on stepping, and so come to fit the new rows alone. Their averages count every row alike, which is
right where old and new rows have the same features. At the end the two fits are weighed again, each by the curvature
of its own rows, so that a level or a range that only one of them has met comes out right too.
"""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import MANY_LEVELS, Layout
from streamgd.core.arrays import Array
from streamgd.objective.loss import Loss
from streamgd.objective.objective import Objective
from streamgd.solvers.sgd.state import AVERAGE, COUNT, PRECISION, PRIOR, SETTING, SHIFT, SGDState
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import CENTER, FILL, INVERSE


class StartingModel(NamedTuple):
    """The model as a warm start found it. Of the sparse weights it has those that `_common_features` lists."""

    counters: Array
    moments: Array
    scaling: Array
    dense: Array
    indices: Array
    sparse: Array
    counts: Array

    @classmethod
    def of(cls, state: SGDState, statistics: Statistics, sparse: Array, layout: Layout) -> "StartingModel":
        """Return a copy of what the end of the job will need of a state, whose sparse weights are `sparse`."""
        indices = _concatenated(_common_features(layout))
        return cls(
            counters=state.counters.copy(),
            moments=statistics.moments.copy(),
            scaling=state.scaling.copy(),
            dense=state.dense[:, AVERAGE].copy(),
            indices=indices,
            sparse=sparse[indices],
            counts=state.sparse[indices, 0, COUNT],
        )


class _IndependentCurvature(NamedTuple):
    """The Hessian of some rows' loss by the weights, if their columns and factors were independent."""

    weight: float
    means: Array
    diagonal: Array
    """The variance of a number, or the share of a level."""
    owners: Array
    """0 for a number, or the factor of a level, from 1."""

    def times(self, vector: Array) -> Array:
        """Return the product of the Hessian with a vector."""
        of_factors = np.bincount(self.owners, self.means * vector)
        others = of_factors.sum() - of_factors[self.owners] * (self.owners > 0)
        return np.asarray(self.weight * (self.diagonal * vector + self.means * others))


def weigh_old_and_new(
    earlier: StartingModel, state: SGDState, statistics: Statistics, objective: Objective, sparse: Array, layout: Layout
) -> None:
    """Move the state's averages to (H_old + H_new)^-1 (H_old w_old + H_new w_new). `sparse` has its sparse weights.

    The new rows' own fit w_new is found from how far they have moved the averages from w_old.
    """
    before, now = earlier.counters[0], state.counters[0]
    if now["distinct"] <= before["distinct"] or statistics.weight <= earlier.moments[0, 0] or not before["distinct"]:
        return
    groups, width = _common_features(layout), layout.width
    indices = _concatenated(groups)
    owners = np.repeat(np.arange(1 + len(groups)), [width, *map(len, groups)])
    old_sparse, old_counts = np.zeros(state.sparse.shape[:2]), np.zeros(len(state.sparse))
    old_sparse[earlier.indices] = earlier.sparse
    old_counts[earlier.indices] = earlier.counts
    old_counts = old_counts[indices]
    new_counts = state.sparse[indices, 0, COUNT] - old_counts

    def curvature(moments: Array, rows: float, shares: Array) -> _IndependentCurvature:
        means, variances = _standard_moments(moments, statistics.origin, state.scaling)
        means[0], variances[0] = objective.intercept, 0
        weight = rows * _typical_curvature(objective.loss, statistics.origin[0] + moments[1, 0] / moments[0, 0])
        return _IndependentCurvature(weight, np.append(means, shares), np.append(variances, shares), owners)

    of_old = curvature(earlier.moments, before["distinct"], old_counts / before["seen"])
    new_rows, new_seen = now["distinct"] - before["distinct"], now["seen"] - before["seen"]
    of_new = curvature(statistics.moments - earlier.moments, new_rows, new_counts / new_seen)

    old = np.vstack([_rescaled(earlier, state.scaling), old_sparse[indices]])
    both = np.vstack([state.dense[:, AVERAGE].T, sparse[indices]])
    odds = np.divide(old_counts, new_counts, out=np.zeros(len(indices)), where=new_counts > 0)
    odds = np.append(np.full(width, before["averaged"] / new_seen), odds)
    for k, moved in enumerate((both - old).T):  # the old fit lies this far behind the average, and the new one ahead
        change = _solve(of_old, of_new, of_new.times(moved * odds) - of_old.times(moved))
        state.dense[k, AVERAGE] += change[:width]
        if len(state.owners):  # they are beliefs
            priors = state.blocks[PRIOR, SETTING, state.owners[indices]]
            state.sparse[indices, k, SHIFT] += change[width:] * (state.sparse[indices, k, PRECISION] + priors)
        else:
            state.sparse[indices, k, AVERAGE] += change[width:]
        for factor, group in enumerate(groups[: layout.plain]):
            if (counts := state.sparse[group, 0, COUNT]).any():
                state.unseen[factor, k] += np.average(change[owners == 1 + factor], weights=counts)


def _common_features(layout: Layout) -> list[Array]:
    """Return the indices of each small factor's levels, and then of each flag. Rarer features keep their averages."""
    factors = [group if len(group) <= MANY_LEVELS else group[:0] for group in layout.groups[: layout.plain]]
    return factors + list(layout.flags[layout.flags >= 0, None])


def _concatenated(groups: list[Array]) -> Array:
    """Return the indices of all groups, of which there may be none, as one array."""
    return np.concatenate([np.zeros(0, np.int64), *groups]).astype(np.int64)


def _standard_moments(moments: Array, origin: Array, scaling: Array) -> tuple[Array, Array]:
    """Return the mean and the variance of each standardised column, with missing values filled in."""
    present, sums, squares = moments / moments[0, 0]
    fill = scaling[FILL] - origin
    means = sums + (1 - present) * fill
    variances = np.maximum(squares + (1 - present) * fill**2 - means**2, 0)
    return (means + origin - scaling[CENTER]) * scaling[INVERSE], variances * scaling[INVERSE] ** 2


def _typical_curvature(loss: Loss, mean_target: float) -> float:
    """Return how much a fit's rows count. Two fits meet between their margins, so it is the curvature's root."""
    if not loss.likelihood or loss.quadratic or loss.outputs > 1:
        return 1.0
    if loss.classifies:
        return float(np.sqrt(max(mean_target * (1 - mean_target), 1e-6)))
    margin = float(loss.margins_of(np.array([max(mean_target, 1e-6)]))[0])
    return float(np.exp(margin / 2))


def _rescaled(earlier: StartingModel, scaling: Array) -> Array:
    """Return the starting model's dense weights for columns that are standardised by another scaling."""
    slopes = earlier.dense * earlier.scaling[INVERSE]
    dense = np.divide(
        slopes, scaling[INVERSE], out=earlier.dense.copy(), where=earlier.scaling[INVERSE] * scaling[INVERSE] > 0
    )
    dense[:, 0] = earlier.dense[:, 0] + slopes[:, 1:] @ (scaling[CENTER] - earlier.scaling[CENTER])[1:]
    return np.asarray(dense.T)


def _solve(first: _IndependentCurvature, second: _IndependentCurvature, gradient: Array) -> Array:
    """Return the x with (first + second) x = gradient, by conjugate gradients."""
    from scipy.sparse import diags_array, linalg

    diagonal = sum(part.weight * (part.diagonal + part.means**2 * (part.owners == 0)) for part in (first, second))
    diagonal = diagonal + 1e-9 * (first.weight + second.weight)
    # The small ridge settles what the intercept and the levels could share in any way.
    matrix = linalg.LinearOperator(
        (len(gradient),) * 2, lambda x: first.times(x) + second.times(x) + 1e-6 * diagonal * x, dtype=float
    )
    return np.asarray(linalg.cg(matrix, gradient, maxiter=200, M=diags_array(1 / diagonal))[0])
