"""Finishes a model after its last pass: it fixes the coefficients and chosen penalties, and completes the results."""

from streamgd.core.notes import Note, join_names, note
from streamgd.features.curves.ranges import extrapolate_slopes
from streamgd.model.baseline import best_constant, mean_is_best
from streamgd.solvers.interface.online import OnlineSolver
from streamgd.training.job import Job
from streamgd.training.stages.hint import curves_hint
from streamgd.training.stages.scoring import scoring_pass
from streamgd.training.stages.straight_curves import find_straight_curves
from streamgd.training.state import State


def conclude(job: Job) -> None:
    """Turn the job's state into a finished model. From here on no signal stops it, and no checkpoint is written."""
    job.resources.signals.silence()
    state, results = job.state, job.state.results
    state.outcome = state.solver.outcome(job.layout)
    state.settings = state.settings.but(**state.solver.objective.penalties(state.settings.tuned))
    _fill_in_from_sample(job)
    results.notes += curves_hint(job)
    if state.encoder.smooths and not job.resources.given.warm_start:
        extrapolate_slopes(state.encoder, find_straight_curves(state.encoder, state.outcome.weights))
    state.encoder.end_training(state.outcome.statistics.means)
    if state.solver.has_learned_every_row:
        state.files = job.progress.files
    else:
        results.rows = min(results.rows, results.rows_seen)
    if state.encoder.weight and not isinstance(state.solver, OnlineSolver):
        _record_weight_kind(state)
    results.notes += _notes_on_data(job)
    state.job = None


def _fill_in_from_sample(job: Job) -> None:
    """Estimate what is not worth a pass: the loss of a solver that took few, and the best constant margin."""
    state, results = job.state, job.state.results
    needs_constant = not mean_is_best(state.loss, bool(state.encoder.offset))
    if results.loss is not None and not needs_constant:
        return
    sample = job.sample()
    if not sample.rows.weight.any():
        return
    if results.loss is None:
        scores = scoring_pass(job)
        measured = job.reader.measure(scores, sample.rows, first_read=False)
        job.reader.update(scores, sample.rows, measured, first_read=False)
        results.loss = scores.losses.training
        results.loss_rows = None if sample.complete else sample.rows.rows
    if needs_constant:  # after a warm start, it is the mean of the jobs' constants, weighted by their rows
        found, share = best_constant(state.loss, sample.rows), min(1.0, job.progress.place.learned / results.rows)
        results.constant = found if results.constant is None else results.constant + share * (found - results.constant)


def _record_weight_kind(state: State) -> None:
    """Record whether the weights were taken as counts of rows, with a note if that was a guess which mattered."""
    statistics, given = state.solver.statistics, state.settings.weight_kind
    counts = statistics.counts_rows(given)
    state.results.weight_kind = "counts" if counts else "relative"
    if not given and statistics.weight != statistics.rows:
        state.results.notes.append(note("weights count" if counts else "weights relative"))


def _notes_on_data(job: Job) -> list[Note]:
    """Return the notes on what the passes met in the data, and on what the source has to say."""
    state, source = job.state, job.resources.source
    notes = []
    if state.settings.holdout and not state.results.held_out:
        notes.append(note("nothing held out"))
    if state.encoder.vocabulary.hashed:
        notes.append(note("hashed"))
    if source.late_columns and not job.resources.given.features:
        notes.append(note("overlooked", columns=join_names([repr(name) for name in source.late_columns])))
    return notes + [note("text", text=text) for text in source.notes]
