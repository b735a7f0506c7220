"""Plans the job of a new model. A sample of the data decides the columns, the terms, the loss and the solver."""

from streamgd import configure
from streamgd.batches.batch import Batch
from streamgd.core.errors import DataError
from streamgd.core.notes import note
from streamgd.engine.reading import BatchReader
from streamgd.engine.sample import encode_sample
from streamgd.features.budget import insert_usual_names
from streamgd.model.fitted import Results
from streamgd.objective.links import IDENTITY
from streamgd.objective.loss import Loss
from streamgd.solvers import choice
from streamgd.solvers.full_pass.pilot import huber_threshold, loss_from_sample
from streamgd.solvers.interface.online import OnlineSolver
from streamgd.solvers.interface.solver import EncodedSample
from streamgd.solvers.screening.nonlinearity import subsample
from streamgd.training.job import Job, Resources
from streamgd.training.planning.encoder import new_encoder
from streamgd.training.planning.passes import prepare_passes
from streamgd.training.planning.roles import assign_roles
from streamgd.training.progress import TrainingProgress
from streamgd.training.state import State

_LARGEST_LOG = 50  # no exposure is e^50, so a larger offset is an exposure whose log was not taken


def plan_new_model(resources: Resources) -> Job:
    """Return a job that is ready for its first pass."""
    source, settings = resources.source, resources.given
    roles = assign_roles(source, settings)
    encoder, notes = new_encoder(source, settings, roles)
    insert_usual_names(encoder, roles.sample)
    rows = encode_sample(encoder, roles.sample)
    if roles.curved or roles.find_pairs:
        from streamgd.training.planning.curves import add_smooth_terms  # other jobs start sooner without it

        add_smooth_terms(BatchReader(source, encoder, settings), roles, rows)
        rows = encode_sample(encoder, roles.sample)
    encoder.monotone = roles.monotone  # only now, or crossings would be found that make up for the constraints
    sample = EncodedSample(rows, roles.sample.complete, roles.sample.spread)

    layout, loss = encoder.layout(), configure.loss(settings, encoder.target)
    if not settings.exposure:
        _check_offset(roles.offset, rows, loss)
    if configure.lacks_threshold(settings):
        settings = settings.but(delta=huber_threshold(configure.request(settings, loss).objective, rows, layout))
        loss = configure.loss(settings, encoder.target)
    if loss.estimated and not layout.absorbed:
        loss = loss_from_sample(configure.request(settings, loss).objective, rows, layout)
    state = State(settings.but(), encoder, Results(notes=roles.notes + notes))
    state.solver = choice.start(configure.request(settings, loss), sample, layout)
    if loss.estimated and isinstance(state.solver, OnlineSolver) and not sample.complete:
        state.results.notes.append(note("alpha of a sample", rows=rows.rows))

    job = Job(state, TrainingProgress.at_start(resources.given, source), resources)
    job.rows_for_hint = subsample(rows)
    prepare_passes(job, sample, roles.sample.estimated_rows)
    return job


def _check_offset(name: str | None, rows: Batch, loss: Loss) -> None:
    """Raise DataError if the loss adds the offset on a logarithmic scale, and it is too large to be a logarithm."""
    if loss.link is IDENTITY:
        return
    largest = abs(rows.offset).max(initial=0)
    if largest > _LARGEST_LOG:
        raise DataError(
            f"The offset {name!r} reaches {largest:g}, but the {loss.name} loss adds it on a "
            "logarithmic scale. If it is an exposure, give it as --exposure."
        )
