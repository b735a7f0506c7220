"""How a job begins: a sample of the data decides the columns, the loss, the solver and whether to spool."""

from streamgd import configure
from streamgd.core.errors import DataError
from streamgd.core.schema import Sample
from streamgd.data import Source
from streamgd.engine.reading import BatchReader
from streamgd.engine.sample import encode_sample
from streamgd.features.budget import insert_usual_names
from streamgd.model.error_kinds import needs_pass
from streamgd.model.fitted import Results
from streamgd.objective.links import IDENTITY
from streamgd.options.settings import Settings
from streamgd.solvers import choice
from streamgd.solvers.full_pass.pilot import huber_threshold
from streamgd.solvers.interface.solver import EncodedSample
from streamgd.solvers.screening.nonlinearity import subsample
from streamgd.training.job import Job, Means
from streamgd.training.planning.roles import assign_roles, new_encoder
from streamgd.training.progress import JobProgress
from streamgd.training.state import State

_ODD_LOG = 50
_SLOW_LOOKUPS = 10_000  # levels


def from_scratch(means: Means) -> Job:
    source, settings = means.source, means.given
    roles = assign_roles(source, settings)
    encoder = new_encoder(source, settings, roles)
    insert_usual_names(encoder, roles.sample)
    sample = EncodedSample(encode_sample(encoder, roles.sample), roles.sample.complete, roles.sample.spread)
    if roles.curved or roles.find_pairs:
        from streamgd.training.planning.curves import add_smooth_terms

        add_smooth_terms(BatchReader(source, encoder, settings), roles, sample.rows)
        sample = sample._replace(rows=encode_sample(encoder, roles.sample))
    layout, loss = encoder.layout(), configure.loss(settings, encoder.target)
    if loss.link is not IDENTITY and (largest := abs(sample.rows.offset).max(initial=0)) > _ODD_LOG:
        raise DataError(
            f"The offset {roles.offset!r} reaches {largest:g}, but the {loss.name} loss adds it on a "
            "logarithmic scale. If it is an exposure, give its log."
        )
    if configure.lacks_threshold(settings):
        settings = settings.but(delta=huber_threshold(configure.request(settings, loss).objective, sample.rows, layout))
    state = State(settings.but(), encoder, Results(notes=roles.notes))
    state.solver = choice.start(configure.request(settings, configure.loss(settings, encoder.target)), sample, layout)
    job = Job(state, new_progress(source, means.given), means)
    job.glimpse = subsample(sample.rows)
    return begun(job, sample, roles.sample)


def new_progress(source: Source, given: Settings) -> JobProgress:
    return JobProgress(given.binding(), source.fingerprint(), given.on_cluster)


def begun(job: Job, sampled: EncodedSample, sample: Sample) -> Job:
    """Tell the solver of the job, and open a spool if its passes need one or gain from one."""
    source, place = job.means.source, job.progress.place
    job.sampled, job.estimated_rows = sampled, sample.estimated_rows
    needs = job.state.solver.prepare(job)
    errors = needs_pass(job.state)
    errors |= job.state.settings.asks_for_errors and not job.state.solver.has_information
    errors &= not job.means.given.warm_start
    rereads = needs.rereads or bool(job.state.settings.holdout) or errors
    place.shuffles = needs.shuffles
    place.needs_spool |= needs.shuffles or (rereads and not source.repeatable)
    slow = sampled.complete or not source.cheap or (needs.many and job.state.encoder.vocabulary.size > _SLOW_LOOKUPS)
    job.sampled = None if sampled.complete and source.repeatable else sampled
    job.estimated_rows = None
    if (place.needs_spool or (rereads and slow)) and not job.on_cluster:
        job.spooler.open(sample.estimated_rows or 0)
    return job
