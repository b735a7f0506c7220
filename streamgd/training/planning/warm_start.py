"""Plans a job that carries a trained model on with other data.

The model keeps its terms and what its solver has learned, which `solvers/hand_over.py` passes to the solver of this
job. The options are merged by `inherited_options.py`, and further columns join through `new_columns.py`.
"""

from pathlib import Path

from streamgd import configure
from streamgd.core.codec import decode
from streamgd.core.messages import log
from streamgd.core.notes import note
from streamgd.engine.place import Place
from streamgd.engine.sample import encode_sample, read_sample
from streamgd.engine.spool import spool_exists
from streamgd.model.fitted import Results
from streamgd.options.settings import Settings
from streamgd.solvers.interface.online import OnlineSolver
from streamgd.solvers.interface.solver import EncodedSample
from streamgd.training.job import Job, Resources
from streamgd.training.planning.inherited_options import inherit_options
from streamgd.training.planning.named_columns import resolve_references
from streamgd.training.planning.new_columns import add_new_columns
from streamgd.training.planning.passes import prepare_passes
from streamgd.training.progress import TrainingProgress
from streamgd.training.state import State


def plan_warm_start(state: State, resources: Resources) -> Job:
    """Return a job that is ready for its first pass. It takes over the earlier model's `state`, and changes it."""
    source, settings = resources.source, inherit_options(resources.given, state)
    progress = TrainingProgress.at_start(resources.given, source)
    if not resources.workers and (adopted := _adopt_spool(state)):
        progress.place = adopted
    has_earlier_rows = progress.place.adopted
    _hand_over(state, settings, has_earlier_rows)
    if not has_earlier_rows:  # spooled rows have no room for further columns
        state.results.notes += add_new_columns(state, source, settings)
    if resources.given.reference:
        state.encoder.references = resolve_references(source, settings)

    job = Job(state, progress, resources)
    sample = read_sample(job.reader)
    rows = encode_sample(state.encoder, sample)
    complete = sample.complete and not has_earlier_rows
    prepare_passes(job, EncodedSample(rows, complete, sample.spread), sample.estimated_rows)
    return job


def _hand_over(state: State, settings: Settings, has_earlier_rows: bool) -> None:
    """Give the state this job's settings and solver, and results that keep only the counts of the earlier ones."""
    from streamgd.solvers import hand_over  # other jobs start sooner without it

    before, earlier = state.current_results(), state.solver
    state.settings, state.job, state.first_events = settings.but(), None, None
    state.results = Results(
        before.rows, before.rows_seen, filled=before.filled, constant=before.constant, ignored=before.ignored
    )
    request = configure.request(settings, state.requested_loss)
    state.solver = solver = hand_over.carry_on(earlier, request, state.encoder.layout(), rereads=has_earlier_rows)
    if isinstance(solver, OnlineSolver):
        solver.count_from(solver.step, before.rows_seen)
    elif not solver.statistics.rows:  # only the weights carry over
        state.results.rows = state.results.filled = 0
        if before.rows and not has_earlier_rows:
            state.results.notes.append(note("weights only"))


def _adopt_spool(state: State) -> Place | None:
    """Return a place that starts with the spool of an unfinished job, if its rows are still to be learned.

    That is so for rows of a stream, which cannot be read again, as long as the model does not stand for them.
    """
    if not state.job:
        return None
    progress = decode(TrainingProgress, state.job)
    old = progress.place
    still_to_learn = old.shuffles or not state.solver.stands_for_rows_read
    from_stream = progress.fingerprint is None or old.adopted
    if not (still_to_learn and from_stream and old.spool and old.spool_path):
        return None
    if not spool_exists(Path(old.spool_path)):
        log.warning("The %s rows that the checkpoint had spooled are gone, and only its weights carry on.", old.rows)
        return None
    return Place(learned=old.learned, spool=old.spool, spool_path=old.spool_path, needs_spool=True, adopted=True)
