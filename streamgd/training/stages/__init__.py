"""The stages of a job: solving, scoring and standard errors. Each is a series of passes that can stop at any batch.

Start at `sequence.py`, which runs them in order. `conclusion.py` then finishes the model, without a further pass.
"""
