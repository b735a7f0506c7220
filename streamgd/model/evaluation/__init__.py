"""Measures a model on data that has the target, in one pass. Start at `run.py`."""
