"""The first stage of a job, which gives the solver the passes that it asks for until it has fitted the model."""

from streamgd.batches.accumulator import Accumulator
from streamgd.core.errors import DataError
from streamgd.core.messages import short_repr
from streamgd.features.references import check_references
from streamgd.training.job import Job
from streamgd.training.stages.stage import Stage


class Solving(Stage):
    """Drives the solver, and copies its losses and notes to the results."""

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


def _check_rows(job: Job) -> None:
    """Raise DataError if the data had no row to learn from, or only one class."""
    results, target, name = job.state.results, job.state.encoder.target, job.resources.source.name
    if not job.progress.place.learned:
        reasons = [f"{count:,} {reason}" for reason, count in results.skipped.items()]
        if results.held_out:
            reasons.append(f"{results.held_out:,} held out")
        why = f" ({', '.join(reasons)})" if reasons else ""
        raise DataError(f"{name} has no rows to learn from{why}.")
    if len(target.labels) == 1:
        raise DataError(
            f"The target {target.column.name!r} is {short_repr(target.labels[0])} in every row that was read from "
            f"{name}. A classifier needs two labels."
        )
