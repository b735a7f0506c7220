"""The information of a fit: from the matrix of Newton's method, or from a pass of its own."""

from typing import TYPE_CHECKING

import numpy as np

from streamgd.arrays import Array
from streamgd.batch import Layout
from streamgd.solvers import aliasing
from streamgd.solvers.basis import Frame
from streamgd.solvers.inference.curvature import CURVATURE, Curvature, Reduced
from streamgd.solvers.inference.information import Estimates, Information
from streamgd.solvers.inference.shrinking import Shrinking
from streamgd.solvers.inference.totals import Totals
from streamgd.solvers.linear import Factor
from streamgd.solvers.quadratic import LOSS, PEARSON, ROWS
from streamgd.solvers.statistics import Statistics
from streamgd.solvers.weights import INVERSE, Weights

if TYPE_CHECKING:
    from streamgd.solvers.newton import Newton

_EXPLAINED = 1e-10  # of a feature's sum of squares. What the levels and other features leave below this is rounding.
_UNMOVED = 1e-3  # standard errors


def of_newton(solver: "Newton", layout: Layout) -> Information:
    sums, penalty, loss = solver.best, solver.penalty(layout), solver.objective.loss
    assert sums
    size, outputs = sums.coefficients.shape
    bowl: Array = penalty.matrix() * sums.weight
    shrunk = penalty.ridge[:, 0] > 0
    shrunk[layout.width :] |= np.diag(bowl)[layout.width :] > 0
    bowl = np.kron(bowl, np.eye(outputs))
    matrix = sums.hessian() + bowl
    kept = np.sort(solver.factor(matrix, sums, penalty, fixed=np.count_nonzero(solver.coefficients, axis=1) == 0).kept)
    pearson = 2 * max(0, sums.totals[LOSS]) if loss.quadratic else sums.totals[PEARSON] or np.nan
    found = Information(
        Estimates(solver.basis, np.arange(size), kept, _shown(np.flatnonzero(~shrunk), layout)),
        matrix[np.ix_(kept, kept)],
        parameters=len(kept),
        totals=Totals(sums.totals[ROWS], sums.weight, (solver.loss or 0.0) * sums.weight, pearson),
    )
    if shrunk.any():
        bowl = bowl[np.ix_(kept, kept)]
        found.factors = [n for n, pool in enumerate(penalty.pools[: layout.plain]) if len(pool)]
        pools = [np.isin(kept // outputs, penalty.pools[n]) for n in found.factors]
        decided = np.where(shrunk[kept // outputs], 1 - np.diag(bowl) / np.diag(found.matrix), 1)
        found.parameters = float(decided.sum())
        found.spent = np.array([decided[pool].sum() for pool in pools])
        pulls = bowl / np.sqrt(np.diag(found.matrix))[:, None]
        found.prior = np.array([bowl, *(pulls[pool].T @ pulls[pool] for pool in pools)])
    return found


def _shown(features: Array, layout: Layout) -> Array:
    """Measured against a shrunk level, the intercept takes in that level's effect, which has no error."""
    return features if np.isin(layout.width + layout.references, features).all() else features[features > 0]


def factored(
    sums: Curvature, reduced: Reduced, statistics: Statistics, layout: Layout, coefficients: Array | None
) -> Factor:
    """Without the aliased features. Given the design's coefficients, those that are 0 stay the references."""
    loss, _, (basis, features, columns), *_ = sums.question
    size = layout.width + layout.size
    diagonal, fixed = np.zeros((size, 1)), np.zeros(size, bool)
    diagonal[features, 0] = reduced.squares
    fixed[features] = coefficients is not None and coefficients == 0
    order = np.append(np.arange(layout.width), columns)[aliasing.order(diagonal, loss, statistics, layout, fixed)]
    noise = _EXPLAINED * reduced.squares
    floors = np.maximum(aliasing.floors(basis, statistics, sums.curvature, len(features)), noise)
    while True:
        factor = Factor(reduced.matrix, order[order >= 0], floors)
        lost = (np.diag(factor.lower) / factor.scale) ** 2 < noise[factor.kept]
        if not lost.any():
            return factor
        floors[factor.kept[lost.argmax()]] = np.inf


def of_pass(sums: Curvature, shrinking: Shrinking, statistics: Statistics, layout: Layout) -> Information:
    """For a solver that keeps no matrix. Its coefficients may be short of the optimum, and have no references."""
    weights, (basis, features, _) = sums.question.weights, sums.question.design
    reduced, references = sums.reduced(shrinking), np.zeros(0, np.int64)
    if basis.intercept:
        kept = factored(sums, reduced, statistics, layout, None).kept
        references = _references(np.delete(features, kept) - layout.width, weights, layout)
        weights = weights.measured_against(references, layout)
    dense = weights.dense.T * (weights.scaling[INVERSE, :, None] > 0)
    dense[0] = weights.dense[0, 0]
    coefficients = Frame(basis, weights.scaling, layout.flags).from_standard(np.vstack([dense, weights.sparse]))[
        features, 0
    ]
    factor = factored(sums, reduced, statistics, layout, coefficients)
    kept = np.sort(factor.kept)
    matrix = reduced.matrix[np.ix_(kept, kept)]
    # Where aliased coefficients are not 0, those that they stand in for are not the ones that have errors.
    aliased = np.where(np.isin(np.arange(len(coefficients)), kept), 0, coefficients)
    typical = sums.pearson / statistics.rows
    moved = factor.solve(reduced.matrix @ aliased) ** 2 * np.diag(reduced.matrix) > _UNMOVED**2 * typical
    found = Information(
        Estimates(basis, features, kept, _shown(features[~moved], layout)),
        matrix,
        parameters=len(kept),
        distance=factor.solve(reduced.gradient)[kept],
        references=references,
        smoothed=True,
    )
    if shrinking.factors:
        _add_shrinking(found, sums, reduced, shrinking, layout)
    return found


def _references(dropped: Array, weights: Weights, layout: Layout) -> Array:
    """Of each factor whose levels add up to the intercept, the level that gave way."""
    groups = [group[np.isin(group, dropped) & (weights.counts[group] > 0)] for group in layout.groups[: layout.plain]]
    return np.array([group[0] for group in groups if len(group) == 1], np.int64)


def _add_shrinking(found: Information, sums: Curvature, reduced: Reduced, shrinking: Shrinking, layout: Layout) -> None:
    kept, ridge, curvature = found.estimates.kept, shrinking.ridge, sums.by_level(CURVATURE)
    multiples, groups = reduced.multiples[:, kept], [layout.groups[n] for n in shrinking.factors]
    deviations = reduced.fits[:, kept] - shrinking.directions @ multiples
    pulls, total = ridge[:, None] * deviations, curvature + ridge + 1e-300
    found.factors, found.fits = shrinking.factors, np.ascontiguousarray(reduced.fits[:, :-1])
    found.spent = np.array([(curvature / total)[group].sum() for group in groups])
    found.parameters += float(found.spent.sum())
    always = deviations.T @ pulls + multiples.T @ (shrinking.precisions[:, None] * multiples)
    found.prior = np.array([always, *(pulls[group].T @ (pulls[group] / total[group, None]) for group in groups)])
