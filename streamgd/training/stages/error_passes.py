"""Builds the passes that standard errors take, and reads their results. `errors.py` decides when one is due.

A pass sums up to three things at the fitted coefficients: the *totals*, for the deviance and the dispersion; the
curvature H, unless the solver has it; and the *meat* M of the sandwich H^-1 M H^-1, which is the sum of the outer
products of the gradients of rows or clusters. `solvers/inference/` has the sums and the algebra.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import Batch
from streamgd.core.codec import decode, encode
from streamgd.model.baseline import best_constant
from streamgd.model.error_kinds import counts_rows, errors_kind, needs_pass
from streamgd.objective.links import LOGIT
from streamgd.solvers.basis import Basis
from streamgd.solvers.full_pass import fit_information
from streamgd.solvers.inference.accumulators import CombinedPass
from streamgd.solvers.inference.curvature import CurvatureParameters, CurvaturePass
from streamgd.solvers.inference.derivatives import bandwidth_for
from streamgd.solvers.inference.information import Information
from streamgd.solvers.inference.meat import ClusterMeatPass, MeatParameters, RowMeatPass
from streamgd.solvers.inference.totals import Totals, TotalsParameters, TotalsPass
from streamgd.solvers.inference.uncertainty import Meat, Uncertainty
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.cells import Cells
from streamgd.solvers.sums.design import Design
from streamgd.solvers.weights import Weights
from streamgd.training.job import Job

# Beside shrunk factors, errors that were not asked for are given up beyond these, so that they stay cheap.
_MOST_CELLS = 1_000_000  # combinations of levels
_MOST_WORK = 3e7  # products in a step of conjugate gradients

_TOTALS, _CURVATURE, _MEAT = "totals", "curvature", "spread"  # the parts of a pass, as checkpoints name them


class Findings(NamedTuple):
    """What a pass has found. Exactly one of the two is given."""

    entries: dict[str, Any] | None = None
    """The entries for the record of the errors, which is then complete."""
    information: dict[str, Any] | None = None
    """The curvature in its stored form, if the meat is yet to be summed in a further pass."""


def build_pass(job: Job) -> Accumulator:
    """Return the pass that is due: for the totals, and for as much of the curvature and the meat as it can find."""
    state = job.state
    solver, loss = state.solver, state.loss
    weights = solver.outcome(job.layout).weights
    needs_sample = loss.robust or state.encoder.offset or not solver.has_information
    sample = job.sample().rows if needs_sample else state.encoder.no_rows()
    bandwidth = bandwidth_for(loss, weights, sample, state.results.rows)
    totals = TotalsPass(TotalsParameters(loss, weights, bandwidth, _null_margin(job, sample)))
    parts: dict[str, Accumulator] = {_TOTALS: totals}
    needs_meat = errors_kind(state) != "classical"
    if not (solver.has_information or job.progress.information):
        parts[_CURVATURE] = curvature = _curvature_pass(job, weights, sample, bandwidth)
        assert curvature.parameters
        # Beside shrunk factors the meat needs the finished curvature, and so a pass of its own.
        if needs_meat and not curvature.cells.factors:
            parts[_MEAT] = _meat_pass(job, MeatParameters(loss, weights, curvature.parameters.design, [], []))
    elif needs_meat:
        parts[_MEAT] = _meat_pass(job, _meat_parameters(job, weights))
    return CombinedPass(parts)


def read_findings(job: Job, done: Accumulator) -> Findings:
    """Return what follows from a pass that `build_pass` gave."""
    assert isinstance(done, CombinedPass)
    totals, curvature = done.parts[_TOTALS], done.parts.get(_CURVATURE)
    assert isinstance(totals, TotalsPass)
    if isinstance(curvature, CurvaturePass):
        if curvature.cells.outgrown:
            return Findings(entries={"reason": "costly"})
        information = _information_of_pass(job, curvature, totals.totals)
    elif needs_pass(job.state):
        information = _known_information(job)
    else:  # classical errors wait until they are shown
        return Findings(entries={"totals": totals.totals})
    if _MEAT not in done.parts and errors_kind(job.state) != "classical":
        return Findings(information=encode(information))
    return Findings(entries=_final_entries(job, information, totals.totals, _meat_of(done.parts.get(_MEAT))))


def _null_margin(job: Job, sample: Batch) -> float:
    """Return about the intercept of the best model without features.

    From there the pass finds the null loss, which is exact for least squares and in Tweedie's family.
    """
    loss, statistics = job.state.loss, job.state.solver.statistics
    if not (job.state.encoder.offset and sample.weight.any()):
        return 0.0 if loss.classifies else float(loss.margins_of(statistics.means[:1])[0])
    return best_constant(loss, sample) if loss.link is LOGIT or loss.estimable else float(loss.constant(sample)[0])


def _curvature_pass(job: Job, weights: Weights, sample: Batch, bandwidth: float) -> CurvaturePass:
    """Return a pass that sums the curvature: by combinations of levels for shrunk factors, and else as a matrix."""
    solver, layout = job.state.solver, job.layout
    factors = solver.shrinkage.large_factors(layout)
    basis = Basis.shifted(solver.statistics.origin, solver.objective.intercept).decorrelated(sample)
    design = Design.of(basis, layout.features_without(factors), layout)
    work_in_a_cell = max(1, (len(factors) - 1) * len(design.features))
    most_cells = math.inf if job.state.settings.asks_for_errors else min(_MOST_CELLS, _MOST_WORK / work_in_a_cell)
    parameters = CurvatureParameters(job.state.loss, weights, design, bandwidth)
    return CurvaturePass(parameters, Cells.empty(layout, factors, most_cells), layout)


def _meat_pass(job: Job, parameters: MeatParameters) -> Accumulator:
    """Return a pass that sums the meat, by cluster if the settings name any and otherwise by row."""
    settings = job.state.settings
    if settings.cluster_by:
        return ClusterMeatPass(parameters._replace(counts=False, ways=len(job.state.encoder.cluster_by)))
    return RowMeatPass(parameters._replace(counts=counts_rows(settings)))


def _meat_parameters(job: Job, weights: Weights) -> MeatParameters:
    """Return the parameters for summing the meat in the coordinates of a curvature that is already known."""
    found, layout = _known_information(job), job.layout
    levels = [layout.groups[factor] for factor in found.factors]
    design = found.estimates.design(layout)
    return MeatParameters(job.state.loss, weights, design, found.factors, levels, found.fits, found.left_out)


def _known_information(job: Job) -> Information:
    """Return the curvature that an earlier pass has found, or else the solver's."""
    if not job.progress.information:
        return job.state.solver.information(job.layout)
    found = decode(Information, job.progress.information)
    found.check(job.layout)
    return found


def _information_of_pass(job: Job, curvature: CurvaturePass, totals: Totals) -> Information:
    """Return the curvature that a pass has summed, together with that of the model's prior."""
    solver, parameters = job.state.solver, curvature.parameters
    assert parameters
    statistics = replace(solver.statistics, rows=job.state.results.rows, counts=parameters.weights.counts)
    prior = Prior.of(solver.objective, statistics, parameters.design.basis, job.layout, solver.shrinkage)
    return fit_information.of_pass(curvature, totals, prior)


def _meat_of(done: Accumulator | None) -> Meat | None:
    """Return the meat that a pass has summed, or None for classical errors, which have no such pass."""
    if isinstance(done, ClusterMeatPass):
        return Meat(done.matrix(), tuple(done.clusters), done.nested)
    return Meat(done.matrix()) if isinstance(done, RowMeatPass) else None


def _final_entries(job: Job, information: Information, totals: Totals, meat: Meat | None) -> dict[str, Any]:
    """Return the record's entries with the coefficients' covariance, or with the reason why it cannot be estimated."""
    uncertainty = Uncertainty.of(job.state.loss, information, totals, meat, counts_rows(job.state.settings))
    if uncertainty is None:
        return {"reason": "one cluster" if meat and 1 in meat.clusters else "too few rows"}
    return {"totals": totals, "uncertainty": encode(uncertainty), "references": information.references}
