"""The passes that standard errors take, and what follows from them."""

import math
from dataclasses import replace
from typing import Any

from streamgd.accumulator import Accumulator
from streamgd.batch import Batch
from streamgd.model.error_kinds import errors_kind, needs_pass
from streamgd.model.metrics import best_constant
from streamgd.objective.links import LOGIT
from streamgd.solvers.basis import Basis
from streamgd.solvers.inference import curvature, sources, spread, totals
from streamgd.solvers.inference.derivatives import bandwidth_for
from streamgd.solvers.inference.design import Design
from streamgd.solvers.inference.information import Information
from streamgd.solvers.inference.sums import Together
from streamgd.solvers.inference.uncertainty import Spread, Uncertainty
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
        "totals": totals.Totalling(totals.Asked(loss, weights, bandwidth, _constant(job, sample)))
    }
    gradients = None
    if not (solver.has_information or job.progress.information):
        asked = _curvature_question(job, weights, sample)._replace(bandwidth=bandwidth)
        parts["curvature"] = curvature.Curvature(asked)
        # Beside shrunk levels the gradients need their fits, and so a pass of their own.
        gradients = None if asked.factors else spread.Asked(loss, weights, asked.design, [], [])
    elif errors_kind(state) != "classical":
        gradients = _gradient_question(job, weights)
    if gradients and errors_kind(state) != "classical":
        parts["spread"] = (spread.ClusterSpread if settings.cluster_by else spread.RowSpread)(gradients)
    return Together(parts)


def _constant(job: Job, sample: Batch) -> float:
    """About the best model without features. From there the pass finds the null loss, exactly but for a logit."""
    loss, statistics = job.state.loss, job.state.solver.statistics
    if not (job.state.encoder.offset and sample.weight.any()):
        return 0.0 if loss.classifies else float(loss.margins_of(statistics.means[:1])[0])
    return best_constant(loss, sample) if loss.link is LOGIT else float(loss.constant(sample)[0])


def _curvature_question(job: Job, weights: Weights, sample: Batch) -> curvature.Asked:
    solver, layout = job.state.solver, job.layout
    factors = solver.shrinking(layout).factors
    basis = Basis.shifted(solver.statistics.origin, solver.objective.intercept).decorrelated(sample)
    design = Design.without(basis, layout, factors)
    work = max(1, (len(factors) - 1) * len(design.features))
    most = math.inf if job.state.settings.asks_for_errors else min(_MOST_CELLS, _MOST_WORK / work)
    return curvature.Asked(job.state.loss, weights, design, factors, most_cells=most)


def _gradient_question(job: Job, weights: Weights) -> spread.Asked:
    found, layout = _information(job), job.layout
    levels = [layout.groups[factor] for factor in found.factors]
    design = found.estimates.design(layout)
    return spread.Asked(job.state.loss, weights, design, found.factors, levels, found.fits, found.left_out)


def _information(job: Job) -> Information:
    stored = job.progress.information
    return Information.restore(stored, job.layout) if stored else job.state.solver.information(job.layout)


def of_pass(job: Job, done: Accumulator) -> tuple[Entries | None, Entries | None]:
    """Entries for the record of the errors, or else the information that a further pass needs."""
    assert isinstance(done, Together)
    state, layout = job.state, job.layout
    totalling, curving, spreading = (done.parts.get(name) for name in ("totals", "curvature", "spread"))
    assert isinstance(totalling, totals.Totalling)
    if isinstance(curving, curvature.Curvature):
        if curving.outgrown:
            return {"reason": "costly"}, None
        statistics = replace(state.solver.statistics, rows=state.results.rows, counts=curving.question.weights.counts)
        found = sources.of_pass(curving, state.solver.shrinking(layout), statistics, layout)
    elif needs_pass(state):
        found = _information(job)
    else:  # classical errors wait until they are shown
        return {"totals": totalling.totals}, None
    if not spreading and errors_kind(state) != "classical":
        return None, found.state()
    return _concluded(job, found, totalling.totals, _spread(spreading)), None


def _spread(done: Accumulator | None) -> Spread | None:
    if isinstance(done, spread.ClusterSpread):
        return Spread(done.matrix(), done.clusters, done.nested)
    return Spread(done.matrix()) if isinstance(done, spread.RowSpread) else None


def _concluded(job: Job, found: Information, sums: totals.Totals, gradients: Spread | None) -> Entries:
    uncertainty = Uncertainty.of(job.state.loss, found, sums, gradients, job.state.settings.errors == "classical")
    if uncertainty is None:
        return {"reason": "one cluster" if gradients and gradients.clusters == 1 else "too few rows"}
    return {"totals": sums, "uncertainty": uncertainty.state(), "references": found.references}
