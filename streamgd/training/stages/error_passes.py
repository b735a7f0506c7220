"""The passes that standard errors take, and what follows from them."""

import math
from dataclasses import replace
from typing import Any

from streamgd.batches.accumulator import Accumulator
from streamgd.batches.batch import Batch
from streamgd.core.codec import decode, encode
from streamgd.model.error_kinds import counts_rows, errors_kind, needs_pass
from streamgd.model.metrics import best_constant
from streamgd.objective.links import LOGIT
from streamgd.solvers.basis import Basis
from streamgd.solvers.full_pass import fit_information
from streamgd.solvers.inference import curvature, meat, totals
from streamgd.solvers.inference.accumulators import CombinedPass
from streamgd.solvers.inference.derivatives import bandwidth_for
from streamgd.solvers.inference.information import Information
from streamgd.solvers.inference.uncertainty import Meat, Uncertainty
from streamgd.solvers.prior.prior import Prior
from streamgd.solvers.sums.cells import Cells
from streamgd.solvers.sums.design import Design
from streamgd.solvers.weights import Weights
from streamgd.training.job import Job

# Beside shrunk columns, errors that were not asked for stay within these.
_MOST_CELLS = 1_000_000
_MOST_WORK = 3e7  # products in a step of conjugate gradients

Entries = dict[str, Any]


def due_pass(job: Job) -> Accumulator:
    state = job.state
    settings, solver, loss = state.settings, state.solver, state.loss
    weights = solver.outcome(job.layout).weights
    sampled = loss.robust or state.encoder.offset or not solver.has_information
    sample = job.sample().rows if sampled else state.encoder.no_rows()
    bandwidth = bandwidth_for(loss, weights, sample, state.results.rows)
    parts: dict[str, Accumulator] = {
        "totals": totals.TotalsPass(totals.TotalsParameters(loss, weights, bandwidth, _constant(job, sample)))
    }
    gradients = None
    if not (solver.has_information or job.progress.information):
        parts["curvature"] = curving = _curvature(job, weights, sample, bandwidth)
        assert curving.parameters
        if not curving.cells.factors:  # beside shrunk levels the gradients need their fits, and so a pass of their own
            gradients = meat.MeatParameters(loss, weights, curving.parameters.design, [], [])
    elif errors_kind(state) != "classical":
        gradients = _gradient_question(job, weights)
    if gradients and errors_kind(state) != "classical":
        parts["spread"] = (meat.ClusterMeatPass if settings.cluster_by else meat.RowMeatPass)(
            gradients._replace(counts=counts_rows(settings) and not settings.cluster_by)
        )
    return CombinedPass(parts)


def _constant(job: Job, sample: Batch) -> float:
    """About the best model without features. From there the pass finds the null loss, exactly but for a logit."""
    loss, statistics = job.state.loss, job.state.solver.statistics
    if not (job.state.encoder.offset and sample.weight.any()):
        return 0.0 if loss.classifies else float(loss.margins_of(statistics.means[:1])[0])
    return best_constant(loss, sample) if loss.link is LOGIT else float(loss.constant(sample)[0])


def _curvature(job: Job, weights: Weights, sample: Batch, bandwidth: float) -> curvature.CurvaturePass:
    solver, layout = job.state.solver, job.layout
    factors = solver.shrinkage.large_factors(layout)
    basis = Basis.shifted(solver.statistics.origin, solver.objective.intercept).decorrelated(sample)
    design = Design.of(basis, layout.features_without(factors), layout)
    work = max(1, (len(factors) - 1) * len(design.features))
    most = math.inf if job.state.settings.asks_for_errors else min(_MOST_CELLS, _MOST_WORK / work)
    asked = curvature.CurvatureParameters(job.state.loss, weights, design, bandwidth)
    return curvature.CurvaturePass(asked, Cells.empty(layout, factors, most), layout)


def _gradient_question(job: Job, weights: Weights) -> meat.MeatParameters:
    found, layout = _information(job), job.layout
    levels = [layout.groups[factor] for factor in found.factors]
    design = found.estimates.design(layout)
    return meat.MeatParameters(job.state.loss, weights, design, found.factors, levels, found.fits, found.left_out)


def _information(job: Job) -> Information:
    if not job.progress.information:
        return job.state.solver.information(job.layout)
    found = decode(Information, job.progress.information)
    found.check(job.layout)
    return found


def of_pass(job: Job, done: Accumulator) -> tuple[Entries | None, Entries | None]:
    """Entries for the record of the errors, or else the information that a further pass needs."""
    assert isinstance(done, CombinedPass)
    state, layout = job.state, job.layout
    totalling, curving, spreading = (done.parts.get(name) for name in ("totals", "curvature", "spread"))
    assert isinstance(totalling, totals.TotalsPass)
    if isinstance(curving, curvature.CurvaturePass):
        if curving.cells.outgrown:
            return {"reason": "costly"}, None
        solver, asked = state.solver, curving.parameters
        assert asked
        statistics = replace(solver.statistics, rows=state.results.rows, counts=asked.weights.counts)
        prior = Prior.of(solver.objective, statistics, asked.design.basis, layout, solver.shrinkage)
        found = fit_information.of_pass(curving, totalling.totals, prior)
    elif needs_pass(state):
        found = _information(job)
    else:  # classical errors wait until they are shown
        return {"totals": totalling.totals}, None
    if not spreading and errors_kind(state) != "classical":
        return None, encode(found)
    return _concluded(job, found, totalling.totals, _spread(spreading)), None


def _spread(done: Accumulator | None) -> Meat | None:
    if isinstance(done, meat.ClusterMeatPass):
        return Meat(done.matrix(), done.clusters, done.nested)
    return Meat(done.matrix()) if isinstance(done, meat.RowMeatPass) else None


def _concluded(job: Job, found: Information, sums: totals.Totals, gradients: Meat | None) -> Entries:
    uncertainty = Uncertainty.of(job.state.loss, found, sums, gradients, counts_rows(job.state.settings))
    if uncertainty is None:
        return {"reason": "one cluster" if gradients and gradients.clusters == 1 else "too few rows"}
    return {"totals": sums, "uncertainty": encode(uncertainty), "references": found.references}
