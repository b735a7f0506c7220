"""The interface of one part of a job. A stage holds nothing itself, so that a checkpoint of the job can resume it."""

from streamgd.batches.accumulator import Accumulator
from streamgd.training.job import Job


class Stage:
    """A series of passes. `sequence.py` runs each that `next_pass` gives, and then calls `after_pass`."""

    def next_pass(self, job: Job) -> Accumulator | None:
        """Return the pass that is under way or due, or None. It must depend only on what a checkpoint holds."""
        raise NotImplementedError

    def after_pass(self, job: Job, done: Accumulator) -> None:
        """Work out what follows from a pass. Then change the job, and call `job.end_pass`, in `job.uninterrupted`."""
        raise NotImplementedError

    def end(self, job: Job) -> None:
        """Finish the stage once no pass is due. Signals wait meanwhile."""
