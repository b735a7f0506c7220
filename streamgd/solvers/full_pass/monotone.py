"""Keeps Newton's step monotone in the columns of `--increasing` and `--decreasing`. `cholesky.py` calls it.

On each segment of such a column, the slopes of its terms must add up to at least 0, whichever case each term is in.
Those are linear inequalities A w >= 0 on the weights, which are the coefficients unmixed from the basis. So the step is
a quadratic programme. The points between two monotone ones are monotone, so the loop may go back along a step.
"""

from typing import NamedTuple

import numpy as np

from streamgd.batches.batch import Layout, Monotone
from streamgd.core.arrays import Array
from streamgd.solvers.algebra.factorisation import CholeskyFactor
from streamgd.solvers.basis import Basis

_ROUNDING = 1e-13  # of the numbers that a sum is made of
_CANCELLED = 1e-11  # of a free weight. A constrained one that is smaller is what rounding has left of 0.
_MOST_ITERATIONS = 100  # for each inequality. SciPy's 3 are too few where many are nearly alike.


class MonotonePoint(NamedTuple):
    """The solution of the quadratic programme."""

    coefficients: Array
    binding: tuple[str, ...]
    """The columns whose constraints hold it back."""


def nearest_monotone(optimum: Array, factor: CholeskyFactor, basis: Basis, layout: Layout) -> MonotonePoint:
    """Return the monotone coefficients that minimise a quadratic, given its free optimum and its Hessian's factor.

    In coordinates z in which the Hessian is the identity, that is the point nearest to the optimum z0 for which
    B z >= 0. It is z0 + B' m, for the multipliers m >= 0 that make this shortest: non-negative least squares (Lawson
    and Hanson 1974, chapter 23). The combinations of cases are too many to list, so B gains rows as they are violated.
    """
    columns, free = layout.monotone, basis.unmixed(optimum)
    tolerances = [_tolerances(column, free) for column in columns]
    chosen = [_violated(column, free, own) for column, own in zip(columns, tolerances, strict=True)]
    if not any(map(len, chosen)):
        return MonotonePoint(optimum, ())

    while True:
        normals = [_normals(column, own, len(free)) for column, own in zip(columns, chosen, strict=True)]
        coefficients, multipliers = _project(optimum, basis.mixed_gradient(np.hstack(normals)), factor)
        weights = basis.unmixed(coefficients)
        more = [
            np.unique(np.vstack([own, _violated(column, weights, tolerance)]), axis=0)
            for column, own, tolerance in zip(columns, chosen, tolerances, strict=True)
        ]
        if sum(map(len, more)) == len(multipliers):
            break
        chosen = more

    weights[abs(weights) < _CANCELLED * abs(free)] = 0  # so that a slope which is held at 0 shows as 0
    names = np.repeat([column.name for column in columns], [len(own) for own in chosen])
    return MonotonePoint(basis.mixed(weights), tuple(dict.fromkeys(names[multipliers > 0].tolist())))


def _project(optimum: Array, normals: Array, factor: CholeskyFactor) -> tuple[Array, Array]:
    """Return the nearest coefficients c with a' c >= 0 for each column a of `normals`, and the multipliers."""
    from scipy.optimize import nnls  # other jobs start sooner without it

    whitened = factor.whiten_gradients(normals)
    lengths = np.maximum(np.linalg.norm(whitened, axis=0), 1e-300)
    multipliers = (
        nnls(whitened / lengths, -factor.whiten(optimum), maxiter=_MOST_ITERATIONS * len(lengths))[0] / lengths
    )
    return optimum + factor.solve(normals @ multipliers), multipliers


def monotone_start(coefficients: Array, basis: Basis, layout: Layout) -> Array:
    """Return the coefficients if they are monotone, and otherwise with all terms of the constrained columns at 0."""
    weights = basis.unmixed(coefficients)
    if not any(len(_violated(column, weights[:, 0], _tolerances(column, weights[:, 0]))) for column in layout.monotone):
        return coefficients
    for column in layout.monotone:
        for term in column.terms:
            places = np.append(term.upper, term.lower)
            weights[places[places >= 0]] = 0
    return basis.mixed(weights)


def _slopes(column: Monotone, weights: Array) -> list[Array]:
    """Return each term's slope in each of its cases and on each segment."""
    padded = np.append(weights, 0)
    return [(padded[term.upper] - padded[term.lower]) * term.rates for term in column.terms]


def _tolerances(column: Monotone, weights: Array) -> Array:
    """Return for each segment how far below 0 rounding alone may put the sum of the slopes."""
    sizes = np.append(abs(weights), 0)
    by_term = [((sizes[term.upper] + sizes[term.lower]) * abs(term.rates)).max(axis=0) for term in column.terms]
    return np.asarray(_ROUNDING * np.sum(by_term, axis=0))


def _violated(column: Monotone, weights: Array, tolerances: Array) -> Array:
    """Return violated inequalities, each as a row of its segment and then the case of each term.

    It tries every case of one term beside the worst cases of the others, so it returns none only if all hold.
    """
    slopes = _slopes(column, weights)
    least = np.sum([own.min(axis=0) for own in slopes], axis=0)
    worst = np.column_stack([np.arange(len(least)), *(own.argmin(axis=0) for own in slopes)])
    found = []
    for number, own in enumerate(slopes, start=1):
        cases, segments = np.nonzero(least + (own - own.min(axis=0)) < -tolerances)
        rows = worst[segments]
        rows[:, number] = cases
        found.append(rows)
    return np.unique(np.vstack(found), axis=0)


def _normals(column: Monotone, chosen: Array, size: int) -> Array:
    """Return A', with a column for each of these inequalities as `_violated` gives them, and a row for each weight."""
    padded, each = np.zeros((size + 1, len(chosen))), np.arange(len(chosen))
    segments, *cases = chosen.T
    for term, own in zip(column.terms, cases, strict=True):
        upper, lower, rates = (part[own, segments] for part in term)
        padded[upper, each] += rates
        padded[lower, each] -= rates
    return padded[:-1]
