"""JSON Lines, and the columns of dicts in general, whether they were parsed from lines or given in Python.

Start at `reader.py`. `keys.py` learns the columns from a sample, and `columns.py` builds them from dicts.
"""
