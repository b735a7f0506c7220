"""Whether standard errors take passes after a fit. What is found is kept in the results, under `errors`."""

import math
from typing import Any

from streamgd.batches.accumulator import Accumulator
from streamgd.core.notes import note
from streamgd.model.error_kinds import errors_kind, needs_pass
from streamgd.objective.links import LOG
from streamgd.solvers.prior.defaults import MOST_IN_A_MATRIX
from streamgd.training.job import Job

_MOST_SUMS = 1 << 23  # shrunk levels times other features, unless errors were asked for


def _obstacle(job: Job) -> str | None:
    """Why the model can have no errors."""
    state, layout = job.state, job.layout
    settings, solver, loss = state.settings, state.solver, state.loss
    if layout.grids:
        return "curves"
    if not (loss.likelihood or loss.robust):
        return "no likelihood"
    if reason := solver.why_no_errors(layout):
        return reason
    if errors_kind(state) is None:
        return "not asked"
    if (needs_pass(state) or not solver.has_information) and not _has_all_rows(job):
        return "warm start" if job.means.given.warm_start else "rows gone"
    if solver.has_information:
        return None
    if loss.outputs > 1:
        return "too wide"
    levels = sum(len(layout.groups[factor]) for factor in solver.shrinkage.large_factors(layout))
    count = layout.width + layout.size - levels
    if count > MOST_IN_A_MATRIX:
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
    untold = loss.link is LOG or (settings.errors and (state.encoder.offset or state.encoder.weight))
    if solver.has_information and not (needs_pass(state) or (untold and _has_all_rows(job))):
        return None
    from streamgd.training.stages.error_passes import due_pass  # most jobs need none, and start sooner without it

    return due_pass(job)


def after_pass(job: Job, done: Accumulator) -> None:
    from streamgd.training.stages.error_passes import of_pass

    found, pending = of_pass(job, done)
    with job.uninterrupted():
        job.state.results.errors = None if found is None else _record(job, found.get("reason")) | found
        job.progress.information = pending
        job.end_pass()


def _record(job: Job, reason: str | None) -> dict[str, Any]:
    """docs/model-format.md lists its keys."""
    state = job.state
    statistics, loss = state.solver.statistics, state.results.loss
    record = {"kind": errors_kind(state), "reason": reason, "rows_seen": job.rows_seen}
    if reason and loss is not None and state.solver.cheap_to_score and not job.means.given.warm_start:
        return record | {"totals": [statistics.rows, statistics.weight, loss * statistics.weight, math.nan]}
    return record


def end(job: Job) -> None:
    state, results = job.state, job.state.results
    results.errors = results.errors or _record(job, _obstacle(job))
    state.solver.release()
    if results.errors["reason"] and state.settings.asks_for_errors:
        results.notes.append(note(f"no errors: {results.errors['reason']}"))
