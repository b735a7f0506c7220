"""The Schur complement: Newton's system among a few features, once the levels of large factors follow them.

With A the curvature among the design's features, C that among the levels and B that between the two, the reduced matrix
is A - B' C^-1 B. The columns of C^-1 B are each feature's fit from the levels, which `sums/effects.py` finds.
"""

from typing import NamedTuple

import numpy as np

from streamgd.core.arrays import Array
from streamgd.solvers.algebra import aliasing
from streamgd.solvers.algebra.factorisation import CholeskyFactor
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.cells import CURVATURE, Cells
from streamgd.solvers.sums.design import symmetric
from streamgd.solvers.sums.effects import Effects

_EXACT, _ROUGH = 1e-20, 1e-12  # of a column's sum of squares. Shrunk levels need fewer digits than absorbed ones.
_EXPLAINED = 1e-10  # of a feature's sum of squares. What the levels and other features leave below this is rounding.


class ReducedSystem(NamedTuple):
    """The penalised quadratic among the design's features, in the basis."""

    cells: Cells
    matrix: Array
    gradient: Array
    squares: Array
    """The diagonal of the matrix before the levels follow."""
    fits: Array
    """By feature index: the fit of each feature from the levels, and last that of the gradient."""
    multiples: Array
    """For each feature, the multiples of Mundlak's directions in its fit."""
    decrease: float
    """What the levels alone can gain."""
    converged: bool


def reduce_system(
    cells: Cells, coefficients: Array, gradient: Array, loss: float, prior: Prior, damping: Array | None = None
) -> ReducedSystem:
    """Return the system at these coefficients, given the loss and its gradient. `damping` adds to the diagonal."""
    features, width = cells.features, prior.layout.width
    damping = np.zeros(prior.size) if damping is None else damping
    gradient = gradient + prior.gradient_in_basis(coefficients)[:, 0]
    matrix = symmetric(cells.matrix) + prior.matrix(features) + np.diag(damping[features])
    own = gradient[features]
    count, squares = len(matrix), np.diag(matrix)
    if not cells.factors:
        return ReducedSystem(cells, matrix, own, squares, np.zeros((0, count + 1)), np.zeros((0, count)), 0.0, True)

    # The columns are the features, the gradient, and the multiples of Mundlak's directions.
    ridge, mundlak, first = prior.ridge[width:, 0], prior.mundlak, count + 1
    directions = mundlak.directions(prior.size)[width:] if mundlak else np.zeros((len(ridge), 0))
    pulls = ridge[:, None] * directions
    whole = np.pad(matrix, (0, 1 + directions.shape[1]))
    whole[count, :count] = whole[:count, count] = own
    whole[count, count] = 2 * loss
    if mundlak:
        whole[first:, first:] = mundlak.curvature(directions, ridge[:, None])
    effects = Effects(cells.tally.keys, cells.tally.sums[:, CURVATURE], ridge + damping[width:])
    enough = np.diag(whole) * (_EXACT if prior.layout.absorbed else _ROUGH)
    fits, explained, converged = effects.fit(np.column_stack([cells.by_level, gradient[width:], -pulls]), enough)
    left = whole - explained
    multiples = np.linalg.solve(left[first:, first:], left[first:, :first])
    decrease = float(explained[count, count] + left[count, first:] @ multiples[:, count]) / 2
    left = left[:first, :first] - left[:first, first:] @ multiples
    if mundlak:
        fits = fits[:, :first] - fits[:, first:] @ multiples
    return ReducedSystem(cells, left[:-1, :-1], left[-1, :-1], squares, fits, multiples[:, :-1], decrease, converged)


def factorise(system: ReducedSystem, prior: Prior, coefficients: Array | None = None) -> CholeskyFactor:
    """Return the factor without the aliased features. Those that are 0 among `coefficients` stay the references."""
    features, statistics = system.cells.features, prior.statistics
    places, fixed = np.full(prior.size, -1), np.zeros(prior.size, bool)
    places[features] = np.arange(len(features))
    if coefficients is not None:
        fixed[features] = coefficients == 0
    order = places[aliasing.order(prior.objective.loss, statistics, prior.layout, fixed)]
    noise = _EXPLAINED * system.squares
    floors = np.maximum(aliasing.floors(prior.frame.basis, statistics, system.squares[0], len(features)), noise)
    if prior.layout.absorbed:
        floors[0] = np.inf
    while True:
        factor = CholeskyFactor(system.matrix, order[order >= 0], floors)
        lost = (np.diag(factor.lower) / factor.scale) ** 2 < noise[factor.kept]
        if not lost.any():
            return factor
        floors[factor.kept[lost.argmax()]] = np.inf
