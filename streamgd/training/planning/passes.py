"""The last step of planning, for new models and warm starts alike: how the passes will get their rows.

The solver says whether it will read the rows again or shuffle them, and this decides whether they are spooled.
"""

from streamgd.model.error_kinds import needs_pass
from streamgd.solvers.interface.solver import EncodedSample
from streamgd.training.job import Job

_SLOW_LOOKUPS = 10_000  # levels, beyond which looking them up in each pass takes longer than reading a spool


def prepare_passes(job: Job, sample: EncodedSample, estimated_rows: int | None) -> None:
    """Let the solver get ready for the job, and open a spool if the passes need one or gain from one."""
    source, place, state = job.resources.source, job.progress.place, job.state
    job.kept_sample, job.estimated_rows = sample, estimated_rows
    needs = state.solver.prepare(job)
    job.estimated_rows = None  # a resumed job has none, and must come to the same result
    if sample.complete and source.repeatable:  # it is as quick to read again as any pass
        job.kept_sample = None

    rereads = needs.rereads or bool(state.settings.holdout) or _errors_reread(job)
    place.shuffles = needs.shuffles
    place.needs_spool |= needs.shuffles or (rereads and not source.repeatable)
    slow_lookups = needs.many and state.encoder.vocabulary.size > _SLOW_LOOKUPS
    saves_time = rereads and (sample.complete or not source.cheap or slow_lookups)
    if (place.needs_spool or saves_time) and not job.on_cluster:
        job.spooler.open(estimated_rows or 0)


def _errors_reread(job: Job) -> bool:
    """Return whether standard errors will take a pass. A warm start lacks the earlier rows, so it takes none."""
    state = job.state
    if job.resources.given.warm_start:
        return False
    return needs_pass(state) or (state.settings.asks_for_errors and not state.solver.has_information)
