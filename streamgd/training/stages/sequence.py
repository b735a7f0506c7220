"""Runs the stages of a job in order, from the one that its progress names."""

import pyarrow as pa

from streamgd.training.job import Job
from streamgd.training.stages.conclusion import conclude
from streamgd.training.stages.errors import FindingErrors
from streamgd.training.stages.scoring import Scoring
from streamgd.training.stages.solving import Solving

STAGES = {"solving": Solving(), "scoring": Scoring(), "errors": FindingErrors()}
"""The stages in their order, by the names that checkpoints store."""


def run_stages(job: Job) -> None:
    """Run all the passes that the job has left, and finish its model."""
    names = list(STAGES)
    for position in range(names.index(job.progress.stage), len(names)):
        stage = STAGES[names[position]]
        while accumulator := stage.next_pass(job):
            was_first_read = job.progress.place.first_read
            job.run(accumulator)
            if was_first_read:  # the solver's next step can then use the pages in which new levels were looked up
                pa.default_memory_pool().release_unused()
            stage.after_pass(job, accumulator)
        pa.default_memory_pool().release_unused()  # what follows can then use the passes' pages
        with job.uninterrupted():
            stage.end(job)
            if position + 1 < len(names):
                job.progress.stage = names[position + 1]
    conclude(job)
