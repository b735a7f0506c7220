"""The last stage of a job, which decides whether the model gets standard errors, and whether they take passes.

What it finds is kept in the results under `errors`, whose keys docs/internals/model-format.md lists.
`error_passes.py` has the passes. Most jobs need none, and start sooner because it is imported only when one is due.
"""

import math
from typing import Any

from streamgd.batches.accumulator import Accumulator
from streamgd.core.notes import note
from streamgd.model.error_kinds import errors_kind, needs_pass
from streamgd.objective.links import LOG
from streamgd.solvers.prior.defaults import MOST_IN_A_MATRIX
from streamgd.training.job import Job
from streamgd.training.stages.stage import Stage

_MOST_SUMS = 1 << 23  # shrunk levels times other features, which bounds the memory of errors that were not asked for


class FindingErrors(Stage):
    """Takes up to two passes, for the curvature and the spread of the gradients, or records why there are no errors."""

    def next_pass(self, job: Job) -> Accumulator | None:
        if job.state.results.errors or _why_no_errors(job) or not _pass_is_useful(job):
            return None
        from streamgd.training.stages.error_passes import build_pass

        return build_pass(job)

    def after_pass(self, job: Job, done: Accumulator) -> None:
        from streamgd.training.stages.error_passes import read_findings

        entries, information = read_findings(job, done)
        with job.uninterrupted():
            job.state.results.errors = None if entries is None else _new_record(job, entries.get("reason")) | entries
            job.progress.information = information
            job.end_pass()

    def end(self, job: Job) -> None:
        state, results = job.state, job.state.results
        results.errors = results.errors or _new_record(job, _why_no_errors(job))
        state.solver.release()
        if results.errors["reason"] and state.settings.asks_for_errors:
            results.notes.append(note(f"no errors: {results.errors['reason']}"))


def _why_no_errors(job: Job) -> str | None:
    """Return the code of the reason why the model can have no standard errors, or None if it can have them."""
    state, layout = job.state, job.layout
    settings, solver, loss = state.settings, state.solver, state.loss
    if not (loss.likelihood or loss.robust):
        return "no likelihood"
    if reason := solver.why_no_errors(layout):
        return reason
    if errors_kind(state) is None:
        return "not asked"
    if (needs_pass(state) or not solver.has_information) and not _has_all_rows(job):
        return "warm start" if job.resources.given.warm_start else "rows gone"
    if solver.has_information:
        return None
    if loss.outputs > 1:
        return "too wide"
    levels = sum(len(layout.groups[factor]) for factor in solver.shrinkage.large_factors(layout))
    others = layout.width + layout.size - levels
    if others > MOST_IN_A_MATRIX:
        return "too wide"
    return "costly" if others * levels > _MOST_SUMS and not settings.asks_for_errors else None


def _pass_is_useful(job: Job) -> bool:
    """Return whether the errors, or else the null deviance and AIC beside them, need the rows again."""
    state = job.state
    if needs_pass(state) or not state.solver.has_information:
        return True
    # For the other models, the statistics of the first read tell the null deviance and AIC.
    untold = state.loss.link is LOG or (state.settings.errors and (state.encoder.offset or state.encoder.weight))
    return bool(untold) and _has_all_rows(job)


def _has_all_rows(job: Job) -> bool:
    """Return whether a further pass would go over exactly the rows that the model was fitted to."""
    state = job.state
    same_rows = state.results.rows == job.progress.place.learned and state.solver.has_learned_every_row
    return same_rows and job.can_reread


def _new_record(job: Job, reason: str | None) -> dict[str, Any]:
    """Return the record of the errors before any pass has added to it. `reason` says why there are none."""
    state = job.state
    statistics, loss = state.solver.statistics, state.results.loss
    record: dict[str, Any] = {"kind": errors_kind(state), "reason": reason, "rows_seen": job.rows_seen}
    if reason and loss is not None and state.solver.cheap_to_score and not job.resources.given.warm_start:
        record["totals"] = [statistics.rows, statistics.weight, loss * statistics.weight, math.nan]
    return record
