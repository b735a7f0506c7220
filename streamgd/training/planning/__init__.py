"""Plans a job before its first pass, from the options and a sample of the data.

Start at `new_model.py` or `warm_start.py`, which each return a `Job`. `roles.py` decides what each column is for,
`encoder.py` builds the terms, `curves.py` adds curves and crossings, and `passes.py` decides on a spool.
"""
