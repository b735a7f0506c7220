"""The second stage of a job, which finds the losses of the model as it will be saved, if the solver has not."""

from streamgd.batches.accumulator import Accumulator
from streamgd.solvers.scores import Scores
from streamgd.training.job import Job
from streamgd.training.stages.stage import Stage


class Scoring(Stage):
    """Takes one pass at most: for the held-out loss, or for the training loss where a further pass costs little."""

    def next_pass(self, job: Job) -> Accumulator | None:
        results = job.state.results
        if results.held_out:
            wanted = results.holdout_loss is None
        else:
            wanted = results.loss is None and job.state.solver.cheap_to_score
        return scoring_pass(job) if wanted and job.can_reread else None

    def after_pass(self, job: Job, done: Accumulator) -> None:
        assert isinstance(done, Scores)
        results = job.state.results
        with job.uninterrupted():
            results.loss, results.holdout_loss = done.losses
            if results.holdout_loss is not None:
                job.history.record("holdout", job.rows_seen, results.holdout_loss)
            job.end_pass()


def scoring_pass(job: Job) -> Scores:
    """Return a pass that sums the losses of the job's model as it is now."""
    outcome = job.state.fitted().outcome
    return Scores(outcome.loss, outcome.weights)
