"""The Schur complement: Newton's system among the design's few features, once large factors are eliminated from it.

With A the curvature among the design's features, C that among the levels and B that between the two, the reduced matrix
is A - B' C^-1 B. The columns of C^-1 B are each feature's fit from the levels, which `sums/effects.py` finds. This is
the theorem of Frisch, Waugh and Lovell. `schur.py` takes its steps from it, and standard errors invert it.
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

# These are shares of a feature's sum of squares.
_ABSORBED_TOLERANCE = 1e-20  # for its fit from absorbed levels
_SHRUNK_TOLERANCE = 1e-12  # for its fit from shrunk levels, which need fewer digits
_ROUNDING = 1e-10  # If the levels and other features leave less, it is aliased.
_SHIFT_ROUNDING = 1e-24  # the same, of the squares that `Cells.shifts` took from it


class ReducedSystem(NamedTuple):
    """The objective's quadratic among the design's features, in the basis, with the levels always at their best."""

    cells: Cells
    matrix: Array
    gradient: Array
    squares: Array
    """The diagonal of A, as it was summed."""
    fits: Array
    """By feature index: the fit of each feature from the levels, and last that of the gradient."""
    multiples: Array
    """For each feature, the multiples of Mundlak's directions in its fit."""
    decrease: float
    """By how much the levels alone can lower the objective."""
    converged: bool
    """Whether the iteration that finds the fits has met its tolerance."""


def reduce_system(
    cells: Cells, coefficients: Array, gradient: Array, loss: float, prior: Prior, damping: Array | None = None
) -> ReducedSystem:
    """Return the system at these coefficients, given the summed loss and its gradient. `damping` adds curvature."""
    features, width, count = cells.features, prior.layout.width, len(cells.features)
    if damping is None:
        damping = np.zeros(prior.size)
    gradient = gradient + prior.gradient_in_basis(coefficients)[:, 0]
    matrix = symmetric(cells.matrix) + prior.matrix(features) + np.diag(damping[features])
    squares = np.diag(matrix)
    if not cells.factors:
        no_fits, no_multiples = np.zeros((0, count + 1)), np.zeros((0, count))
        return ReducedSystem(cells, matrix, gradient[features], squares, no_fits, no_multiples, 0.0, converged=True)

    # The matrix is bordered by a column for the gradient, and then one for each of Mundlak's multiples.
    ridge, mundlak = prior.ridge[width:, 0], prior.mundlak
    directions = mundlak.directions(prior.size)[width:] if mundlak else np.zeros((len(ridge), 0))
    kept, of_mundlak = slice(count + 1), slice(count + 1, None)
    bordered = np.pad(matrix, (0, 1 + directions.shape[1]))
    shifted = cells.shifts.shape[1]
    if shifted:
        gradient[:shifted] -= gradient[width:] @ cells.shifts
    bordered[count, :count] = bordered[:count, count] = gradient[features]
    bordered[count, count] = 2 * loss
    if mundlak:
        bordered[of_mundlak, of_mundlak] = mundlak.curvature(directions, ridge[:, None])
    by_level = np.column_stack([cells.by_level, gradient[width:], -ridge[:, None] * directions])

    # Eliminate the levels, and then the multiples.
    effects = Effects(cells.tally.keys, cells.tally.sums[:, CURVATURE], ridge + damping[width:])
    tolerance = _ABSORBED_TOLERANCE if prior.layout.absorbed else _SHRUNK_TOLERANCE
    fits, explained, converged = effects.fit(by_level, np.diag(bordered) * tolerance)
    left = bordered - explained
    multiples = np.linalg.solve(left[of_mundlak, of_mundlak], left[of_mundlak, kept])
    decrease = float(explained[count, count] + left[count, of_mundlak] @ multiples[:, count]) / 2
    left = left[kept, kept] - left[kept, of_mundlak] @ multiples
    if mundlak:
        fits = fits[:, kept] - fits[:, of_mundlak] @ multiples
    if shifted:
        fits[:, :shifted] += cells.shifts
    return ReducedSystem(cells, left[:-1, :-1], left[-1, :-1], squares, fits, multiples[:, :-1], decrease, converged)


def factorise(system: ReducedSystem, prior: Prior, coefficients: Array | None = None) -> CholeskyFactor:
    """Return the Cholesky factor of the reduced matrix, without the aliased features.

    Given the design's `coefficients`, the levels that are 0 among them stay the references.
    """
    features, statistics = system.cells.features, prior.statistics
    places, fixed = np.full(prior.size, -1), np.zeros(prior.size, bool)
    places[features] = np.arange(len(features))
    if coefficients is not None:
        fixed[features] = coefficients == 0
    order = places[aliasing.order(prior.objective.loss, statistics, prior.layout, fixed)]
    rounding, cells = _ROUNDING * system.squares, system.cells
    if cells.shifts.size:
        curvatures = cells.level_totals(cells.tally.sums[:, CURVATURE])
        rounding[: prior.layout.width] += _SHIFT_ROUNDING * curvatures @ cells.shifts**2
    floors = np.maximum(aliasing.floors(prior.frame.basis, statistics, system.squares[0], len(features)), rounding)
    if prior.layout.absorbed:  # whose levels add up to the intercept
        floors[0] = np.inf
    # The factorisation judges a pivot by the reduced diagonal, but its rounding error is a share of the whole one.
    while True:
        factor = CholeskyFactor(system.matrix, order[order >= 0], floors)
        only_rounding = (np.diag(factor.lower) / factor.scale) ** 2 < rounding[factor.kept]
        if not only_rounding.any():
            return factor
        floors[factor.kept[only_rounding.argmax()]] = np.inf
