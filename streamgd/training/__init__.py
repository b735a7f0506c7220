"""The training job: the pipeline from a source to a solver, and its checkpoints."""
