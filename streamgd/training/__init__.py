"""Trains models: as a job of passes over a source, which can stop and resume, or online from events.

Start at `train.py`. It has `planning/` make a `Job`, and `stages/` run it. `state.py` is the model while it learns,
which `storage.py` writes to a file, and `checkpoints.py` keeps the files of a running job. `online/` learns events.
"""
