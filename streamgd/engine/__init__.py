"""Runs a pass over the data, on threads or on Dask, and keeps its place. Knows nothing of what the pass is for."""
