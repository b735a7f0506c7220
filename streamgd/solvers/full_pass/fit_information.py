"""The `Information` of a fit, which standard errors need: from Newton's matrix, the last Schur step, or a pass.

The last serves solvers that keep no curvature. `solvers/inference/` turns the information into a covariance.
"""

from dataclasses import replace

import numpy as np

from streamgd.batches.batch import Layout
from streamgd.core.arrays import Array
from streamgd.solvers.basis import CoordinateFrame
from streamgd.solvers.full_pass import absorbed, cholesky, schur_complement
from streamgd.solvers.full_pass.fit import Fit
from streamgd.solvers.full_pass.schur_complement import ReducedSystem
from streamgd.solvers.inference.curvature import CurvaturePass
from streamgd.solvers.inference.information import Estimates, Information
from streamgd.solvers.inference.totals import Totals
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums import cells
from streamgd.solvers.sums.quadratic import LOSS, PEARSON, ROWS
from streamgd.solvers.weights import INVERSE, Weights

_UNMOVED = 1e-3  # standard errors, by which an aliased coefficient may move another before that loses its error


def of_matrix(fit: Fit, layout: Layout) -> Information:
    """Return the information of a fit whose sums have a matrix of all coefficients."""
    sums, prior = fit.best, fit.prior(layout)
    assert sums
    size, outputs = sums.coefficients.shape
    matrix = prior.add_to(sums.hessian())
    at_zero = np.count_nonzero(fit.coefficients, axis=1) == 0  # the fit's own references
    kept = np.sort(cholesky.factorise(matrix, sums, prior, fixed=at_zero).kept)
    estimates = Estimates(fit.basis, np.arange(size), kept, np.arange(size), np.flatnonzero(prior.mask(prior.shrunk)))
    found = Information(estimates, matrix[np.ix_(kept, kept)], parameters=len(kept), totals=_totals(fit))
    if prior.variances:
        penalty = np.kron(prior.matrix(), np.eye(outputs))[np.ix_(kept, kept)]
        decided = _decided(found.matrix, penalty)
        found.factors = fit.shrinkage.large_factors(layout)
        levels = [np.isin(kept // outputs, layout.width + layout.groups[n]) for n in found.factors]
        found.parameters, found.spent = float(decided.sum()), np.array([decided[own].sum() for own in levels])
        scaled = penalty / np.sqrt(np.diag(found.matrix))[:, None]
        found.prior = np.array([penalty, *(scaled[own].T @ scaled[own] for own in levels)])
    return found


def _decided(matrix: Array, penalty: Array) -> Array:
    """Return the share of each coefficient that the data decides: the diagonal of I - (H + S)^-1 S."""
    if not penalty.any():
        return np.ones(len(matrix))
    scale = 1 / np.sqrt(np.diag(matrix))
    return np.asarray(1 - np.diag(np.linalg.solve(matrix * scale * scale[:, None], penalty * scale * scale[:, None])))


def _totals(fit: Fit) -> list[float]:
    """Return the rows, the weight, the summed loss and Pearson's statistic, which are the first fields of `Totals`."""
    assert fit.best
    totals = fit.best.totals
    pearson = totals[PEARSON] or np.nan  # it is 0 unless the last pass has summed it
    if fit.objective.loss.quadratic:
        pearson = 2 * max(0.0, totals[LOSS])
    return [float(value) for value in (totals[ROWS], fit.best.weight, (fit.loss or 0.0) * fit.best.weight, pearson)]


def of_schur(fit: Fit, system: ReducedSystem, layout: Layout) -> Information:
    """Return the information of a fit that has converged, given the system of its last Schur step."""
    prior, coefficients = fit.prior(layout), fit.coefficients[:, 0]
    factor = schur_complement.factorise(system, prior, coefficients[system.cells.features])
    found = _of_system(system, prior, factor.kept)
    found.totals = _totals(fit)
    return _with_absorbed(found, system.cells, fit.method.left_out(layout), prior)


def _of_system(system: ReducedSystem, prior: Prior, kept: Array) -> Information:
    """Return the information among the kept features of the design, when the levels outside it follow them.

    Levels that are shrunk count as random effects.
    """
    features, factors, layout = system.cells.features, system.cells.factors, prior.layout
    kept = np.sort(kept)
    # Measured against a level outside the design, the intercept takes in that level's effect, which has no error.
    has_intercept = np.isin(layout.width + layout.references, features).all() and not layout.absorbed
    shrunk = features[prior.mask(prior.shrunk)[features]]
    estimates = Estimates(prior.frame.basis, features, kept, features if has_intercept else features[1:], shrunk)
    matrix, penalty = system.matrix[np.ix_(kept, kept)], prior.matrix(features)[np.ix_(kept, kept)]
    parameters = float(_decided(matrix, penalty).sum())
    found = Information(estimates, matrix, factors, parameters=parameters, complete=not factors)
    if not factors:
        return replace(found, prior=penalty[None]) if len(shrunk) else found
    ridge, groups = prior.ridge[layout.width :, 0], [layout.groups[n] for n in factors]
    curvature = system.cells.level_totals(system.cells.tally.sums[:, cells.CURVATURE])
    total = curvature + ridge + 1e-300
    spent = np.array([(curvature / total)[group].sum() for group in groups])
    spent[np.isin(factors, layout.absorbed)] = 0  # `_with_absorbed` counts those
    fits = np.ascontiguousarray(system.fits[:, :-1])
    found = replace(found, fits=fits, spent=spent, parameters=parameters + float(spent.sum()))
    return replace(found, prior=_prior_meat(system, prior, kept, penalty, total)) if prior.variances else found


def _prior_meat(system: ReducedSystem, prior: Prior, kept: Array, penalty: Array, total: Array) -> Array:
    """Return `Information.prior`, given the penalty among the kept features and each level's posterior precision.

    With F for the features' fits from the levels and R for the levels' ridge, the first matrix is penalty + F' R F.
    """
    layout = prior.layout
    deviations, multiples = system.fits[:, kept], system.multiples[:, kept]
    if prior.mundlak:
        deviations = deviations - prior.mundlak.directions(prior.size)[layout.width :] @ multiples
        penalty = penalty + multiples.T @ (prior.mundlak.precisions[:, None] * multiples)
    weighted = prior.ridge[layout.width :, :1] * deviations
    groups = [layout.groups[factor] for factor in system.cells.factors]
    nested = [weighted[group].T @ (weighted[group] / total[group, None]) for group in groups]
    return np.array([penalty + deviations.T @ weighted, *nested])


def _with_absorbed(found: Information, sums: cells.Cells, infinite: Array, prior: Prior) -> Information:
    """Return the information with the degrees of freedom of the absorbed effects.

    As in fixest, that leaves out the levels that fit their rows exactly, and those rows. They are the singletons, and
    those whose effects `infinite` marks.
    """
    layout, statistics = prior.layout, prior.statistics
    if not layout.absorbed:
        return found
    keys, totals = sums.keys_of(layout.absorbed), sums.tally.sums
    counted = totals[:, cells.ROWS] > 0
    if infinite.any():
        counted &= ~infinite[keys].any(axis=1)
    exact = absorbed.without_information(keys[counted], totals[counted, cells.ROWS], layout.size)
    counted &= ~exact[keys].any(axis=1)
    left_out, spent = np.zeros(layout.size, bool), found.spent.copy()
    for factor in layout.absorbed:
        group = layout.groups[factor][statistics.counts[layout.groups[factor]] > 0]
        left_out[group] = exact[group]
    places = [sums.factors.index(factor) for factor in layout.absorbed]
    spent[places] = absorbed.degrees_of_freedom(keys[counted], layout.size)
    rows, weight = totals[counted][:, [cells.ROWS, cells.WEIGHT]].sum(axis=0).tolist()
    return replace(
        found,
        spent=spent,
        parameters=found.parameters + (1 + float(spent[places].sum())),
        left_out=left_out,
        rows_left_out=statistics.rows - rows,
        weight_left_out=statistics.weight - weight,
    )


def of_pass(sums: CurvaturePass, totals: Totals, prior: Prior) -> Information:
    """Return the information that a pass has summed, for a solver that keeps no curvature.

    That solver's coefficients may be short of the optimum, and have no references yet.
    """
    assert sums.parameters
    weights, features, layout = sums.parameters.weights, sums.cells.features, prior.layout
    system = schur_complement.reduce_system(
        sums.cells, _in_basis(weights, prior), sums.gradient, totals.pearson / 2, prior
    )
    references = np.zeros(0, np.int64)
    if prior.objective.intercept:
        dropped = np.delete(features, schur_complement.factorise(system, prior).kept) - layout.width
        references = _references(dropped, weights, layout)
    coefficients = _in_basis(weights.measured_against(references, layout), prior)[features, 0]
    factor = schur_complement.factorise(system, prior, coefficients)
    found = _of_system(system, prior, factor.kept)
    # Where aliased coefficients are not 0, those that they stand in for are not the ones that have errors.
    coefficients[factor.kept] = 0
    moves = factor.solve(system.matrix @ coefficients) ** 2 * np.diag(system.matrix)
    shown = np.setdiff1d(found.estimates.shown, features[moves > _UNMOVED**2 * totals.pearson / totals.rows])
    distance = factor.solve(system.gradient)[found.estimates.kept]
    return replace(
        found, estimates=replace(found.estimates, shown=shown), distance=distance, references=references, smoothed=True
    )


def _in_basis(weights: Weights, prior: Prior) -> Array:
    """Return the coefficients of a model with one output in the prior's basis. A constant column's is 0."""
    dense = weights.dense.T * (weights.scaling[INVERSE, :, None] > 0)
    dense[0] = weights.dense[0, 0]
    frame = CoordinateFrame(prior.frame.basis, weights.scaling, prior.layout.flags)
    return frame.from_standard(np.vstack([dense, weights.sparse]))


def _references(dropped: Array, weights: Weights, layout: Layout) -> Array:
    """Return the level that gave way in each factor whose levels add up to the intercept."""
    groups = [group[np.isin(group, dropped) & (weights.counts[group] > 0)] for group in layout.groups[: layout.plain]]
    return np.array([group[0] for group in groups if len(group) == 1], np.int64)
