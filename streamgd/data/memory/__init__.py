"""Data that Python already holds: tables of any library, SciPy matrices and dict rows.

Start at `frames.py`, which gives them all one form. `tables.py` then reads that as a source reads a file.
"""
