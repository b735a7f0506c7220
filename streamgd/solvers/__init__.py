"""Batches to weights. NumPy, SciPy and Numba only: nothing here knows of files or names."""
