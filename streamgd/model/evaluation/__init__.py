"""Measures a model on data that has the target, in one pass and in flat memory. Start at `run.py`.

`metrics.py` has the sums and the report, `histogram.py` orders the rows by their predictions, and `groups.py` divides
them by a column.
"""
