"""The passes that standard errors take after a fit. What they find is kept in the results, under `errors`."""

import math
from dataclasses import replace
from typing import Any

from streamgd.accumulator import Accumulator
from streamgd.batch import Batch
from streamgd.model.inference import errors_kind, needs_pass
from streamgd.model.metrics import best_constant
from streamgd.notes import note
from streamgd.objective.links import LOG, LOGIT
from streamgd.solvers.basis import Basis
from streamgd.solvers.inference import curvature, sources, spread, totals
from streamgd.solvers.inference.derivatives import bandwidth_for
from streamgd.solvers.inference.design import Design
from streamgd.solvers.inference.information import Information
from streamgd.solvers.inference.sums import Together
from streamgd.solvers.inference.uncertainty import Spread, Uncertainty
from streamgd.solvers.weights import Weights
from streamgd.training.job import Job

_MOST_FEATURES = 2000
# Beside shrunk columns, errors that were not asked for stay within these.
_MOST_SUMS = 1 << 23  # levels times features
_MOST_CELLS = 2_000_000
_MOST_WORK = 1e8  # products in a step of conjugate gradients


def _obstacle(job: Job) -> str | None:
    """Why the model can have no errors."""
    state, layout = job.state, job.layout
    settings, solver, loss = state.settings, state.solver, state.loss
    if not (loss.likelihood or loss.robust):
        return "no likelihood"
    if reason := solver.obstacle(layout):
        return reason
    if errors_kind(settings, loss) is None:
        return "not asked"
    if (needs_pass(settings, loss) or not solver.has_information) and not _has_all_rows(job):
        return "warm start" if job.means.given.warm_start else "rows gone"
    if solver.has_information:
        return None
    if loss.outputs > 1:
        return "too wide"
    levels = sum(len(layout.groups[factor]) for factor in solver.shrinking(layout).factors)
    count = layout.width + layout.size - levels
    if count > _MOST_FEATURES:
        return "too wide"
    return "costly" if count * levels > _MOST_SUMS and not settings.asks_for_errors else None


def _has_all_rows(job: Job) -> bool:
    state = job.state
    learned = state.results.rows == job.progress.place.learned and state.solver.has_learned_every_row
    return learned and (job.repeatable or job.spooled)


def next_pass(job: Job) -> Accumulator | None:
    state = job.state
    settings, solver, loss = state.settings, state.solver, state.loss
    if state.results.errors or _obstacle(job):
        return None
    # For the other models, the scan's statistics tell the null deviance and AIC.
    untold = loss.link is LOG or (settings.errors and (settings.offset or settings.weight))
    if solver.has_information and not (needs_pass(settings, loss) or (untold and _has_all_rows(job))):
        return None
    weights = solver.outcome(job.layout).weights
    sampled = loss.robust or settings.offset or not solver.has_information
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
    elif errors_kind(settings, loss) != "classical":
        gradients = _gradient_question(job, weights)
    if gradients and errors_kind(settings, loss) != "classical":
        parts["spread"] = (spread.ClusterSpread if settings.cluster_by else spread.RowSpread)(gradients)
    return Together(parts)


def _constant(job: Job, sample: Batch) -> float:
    """About the best model without features. From there the pass finds the null loss, exactly but for a logit."""
    loss, statistics = job.state.loss, job.state.solver.statistics
    if not (job.state.settings.offset and sample.weight.any()):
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


def after_pass(job: Job, done: Accumulator) -> None:
    assert isinstance(done, Together)
    state, layout = job.state, job.layout
    settings, solver = state.settings, state.solver
    totalling, curving, spreading = (done.parts.get(name) for name in ("totals", "curvature", "spread"))
    assert isinstance(totalling, totals.Totalling)
    record = pending = found = None
    if isinstance(curving, curvature.Curvature):
        if curving.outgrown:
            record = _record(job, "costly")
        else:
            statistics = replace(solver.statistics, rows=state.results.rows, counts=curving.question.weights.counts)
            found = sources.of_pass(curving, solver.shrinking(layout), statistics, layout)
    elif needs_pass(settings, state.loss):
        found = _information(job)
    else:  # classical errors wait until they are shown
        record = _record(job, None) | {"totals": totalling.totals}
    if found and not spreading and errors_kind(settings, state.loss) != "classical":
        pending = found.state()
    elif found:
        record = _concluded(job, found, totalling.totals, _spread(spreading))
    with job.held():
        state.results.errors = record
        job.progress.information = pending
        job.end_pass()


def _spread(done: Accumulator | None) -> Spread | None:
    if isinstance(done, spread.ClusterSpread):
        return Spread(done.matrix(), done.clusters, done.nested)
    return Spread(done.matrix()) if isinstance(done, spread.RowSpread) else None


def _concluded(job: Job, found: Information, sums: totals.Totals, gradients: Spread | None) -> dict[str, Any]:
    uncertainty = Uncertainty.of(job.state.loss, found, sums, gradients, job.state.settings.errors == "classical")
    if uncertainty is None:
        return _record(job, "one cluster" if gradients and gradients.clusters == 1 else "too few rows")
    return _record(job, None) | {"totals": sums, "uncertainty": uncertainty.state(), "references": found.references}


def _record(job: Job, reason: str | None) -> dict[str, Any]:
    """docs/model-format.md lists its keys."""
    state = job.state
    statistics, loss = state.solver.statistics, state.results.loss
    record = {"kind": errors_kind(state.settings, state.loss), "reason": reason, "rows_seen": job.rows_seen}
    if reason and loss is not None and state.solver.cheap_to_score and not job.means.given.warm_start:
        return record | {
            "totals": totals.Totals(statistics.rows, statistics.weight, loss * statistics.weight, math.nan)
        }
    return record


def end(job: Job) -> None:
    state, results = job.state, job.state.results
    results.errors = results.errors or _record(job, _obstacle(job))
    state.solver.release()
    if results.errors["reason"] and state.settings.asks_for_errors:
        results.notes.append(note(f"no errors: {results.errors['reason']}"))
