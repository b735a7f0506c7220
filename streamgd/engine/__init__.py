"""Runs a pass over the data, on threads or on Dask, and keeps its place. It knows nothing of what the pass is for.

Start at `local.py`, which feeds an `Accumulator` the batches that `reading.py` makes. `cluster.py` runs that same code
on workers. The *spool* keeps encoded rows on disk for later passes, and `shuffle.py` draws from it at random.
"""
