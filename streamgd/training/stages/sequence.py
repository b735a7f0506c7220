"""The stages of a job, in order. Each asks for passes, which can be taken up at any batch."""

import pyarrow as pa

from streamgd.batches.accumulator import Accumulator
from streamgd.core.errors import DataError
from streamgd.core.messages import shown
from streamgd.core.notes import join_names, note
from streamgd.features.references import check_references
from streamgd.model.metrics import best_constant, mean_is_best
from streamgd.solvers.interface.online import OnlineSolver
from streamgd.solvers.scores import Scores
from streamgd.training.job import Job
from streamgd.training.stages import errors as inference
from streamgd.training.stages.hint import hint


class Stage:
    def next_pass(self, job: Job) -> Accumulator | None:
        """The pass that is under way or due. It must depend only on what a checkpoint holds."""
        raise NotImplementedError

    def after_pass(self, job: Job, done: Accumulator) -> None:
        """Work out what follows. Then make the change, and call `job.end_pass`, within `job.held`."""
        raise NotImplementedError

    def end(self, job: Job) -> None:
        """Once no pass is due. Signals are held."""


class Solving(Stage):
    def next_pass(self, job: Job) -> Accumulator | None:
        return job.state.solver.next_pass(job)

    def after_pass(self, job: Job, done: Accumulator) -> None:
        _check_rows(job)
        check_references(job.state.encoder.references, job.state.encoder.vocabulary)
        solver, results = job.state.solver.solve(job), job.state.results
        with job.uninterrupted():
            job.state.solver = solver
            solver.end_pass(done, job)
            results.epochs, results.loss = solver.passes, solver.losses.training
            job.end_pass()

    def end(self, job: Job) -> None:
        solver, results = job.state.solver, job.state.results
        results.notes += solver.end_job(job)
        results.loss, results.holdout_loss = solver.losses


class Scoring(Stage):
    """Finds the losses of the model as it will be saved, where the solver does not know them."""

    def next_pass(self, job: Job) -> Accumulator | None:
        state, results = job.state, job.state.results
        wanted = (
            results.holdout_loss is None if results.held_out else results.loss is None and state.solver.cheap_to_score
        )
        return _scores(job) if wanted and (job.repeatable or job.spooled) else None

    def after_pass(self, job: Job, done: Accumulator) -> None:
        assert isinstance(done, Scores)
        results = job.state.results
        with job.uninterrupted():
            results.loss, results.holdout_loss = done.losses
            if results.holdout_loss is not None:
                job.history.record("holdout", job.rows_seen, results.holdout_loss)
            job.end_pass()


class Inferring(Stage):
    """Finds the standard errors that need the rows again."""

    def next_pass(self, job: Job) -> Accumulator | None:
        return inference.next_pass(job)

    def after_pass(self, job: Job, done: Accumulator) -> None:
        inference.after_pass(job, done)

    def end(self, job: Job) -> None:
        inference.end(job)


STAGES = {"solving": Solving(), "scoring": Scoring(), "errors": Inferring()}


def run_stages(job: Job) -> None:
    names = list(STAGES)
    for name in names[names.index(job.progress.stage) :]:
        stage = STAGES[name]
        while accumulator := stage.next_pass(job):
            job.run(accumulator)
            stage.after_pass(job, accumulator)
        pa.default_memory_pool().release_unused()  # what follows can then use the passes' pages
        with job.uninterrupted():
            stage.end(job)
            job.progress.stage = names[min(names.index(name) + 1, len(names) - 1)]
    _conclude(job)


def _scores(job: Job) -> Scores:
    outcome = job.state.fitted().outcome
    return Scores(outcome.loss, outcome.weights)


def _check_rows(job: Job) -> None:
    results, target, name = job.state.results, job.state.encoder.target, job.means.source.name
    if not job.progress.place.learned:
        counts = results.skipped | ({"held out": results.held_out} if results.held_out else {})
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
        raise DataError(f"{name} has no rows to learn from{f' ({reasons})' * bool(reasons)}.")
    if len(target.labels) == 1:
        raise DataError(
            f"The target {target.column.name!r} is {shown(target.labels[0])} in every row that was read from "
            f"{name}. A classifier needs two labels."
        )


def _conclude(job: Job) -> None:
    """From here on the job is over, and no checkpoint is written."""
    job.means.signals.silence()
    state, results = job.state, job.state.results
    state.outcome = state.solver.outcome(job.layout)
    state.settings = state.settings.but(**state.solver.objective.penalties(state.settings.tuned))
    _measure_sample(job)
    results.notes += hint(job)
    if state.encoder.smooths and not job.means.given.warm_start:
        from streamgd.training.planning.curves import let_lines_go_on  # other jobs start sooner without it

        let_lines_go_on(state.encoder, state.outcome.weights)
    state.encoder.end_training(state.outcome.statistics.means)
    if state.solver.has_learned_every_row:
        state.files = job.progress.files
    else:
        results.rows = min(results.rows, results.rows_seen)
    if state.encoder.weight and not isinstance(state.solver, OnlineSolver):
        counts, given = state.solver.statistics.counts_rows(state.settings.weight_kind), state.settings.weight_kind
        results.weight_kind = "counts" if counts else "relative"
        if not given and state.solver.statistics.weight != state.solver.statistics.rows:
            results.notes.append(note("weights count" if counts else "weights relative"))
    if state.settings.holdout and not results.held_out:
        results.notes.append(note("nothing held out"))
    if state.encoder.vocabulary.hashed:
        results.notes.append(note("hashed"))
    if (overlooked := job.means.source.late_columns) and not job.means.given.features:
        results.notes.append(note("overlooked", columns=join_names([*map(repr, overlooked)])))
    results.notes += [note("text", text=text) for text in job.means.source.notes]
    state.job = None


def _measure_sample(job: Job) -> None:
    """What is not worth a pass: the loss of a solver that took few, and the best constant."""
    state, results = job.state, job.state.results
    needs_constant = not mean_is_best(state.loss, bool(state.encoder.offset))
    if not (results.loss is None or needs_constant) or not (sample := job.sample()).rows.weight.any():
        return
    if results.loss is None:
        scores = _scores(job)
        job.reader.update(
            scores, sample.rows, job.reader.measure(scores, sample.rows, first_read=False), first_read=False
        )
        results.loss, results.loss_rows = scores.losses.training, None if sample.complete else sample.rows.rows
    if needs_constant:
        found, share = best_constant(state.loss, sample.rows), min(1.0, job.progress.place.learned / results.rows)
        results.constant = found if results.constant is None else results.constant + share * (found - results.constant)
