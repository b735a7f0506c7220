"""Choosing `--l1` and `--l2` by cross-validation. Start at `solver.py`.

It drives one of two searches: `matrix_search.py` for a model that has a matrix, and `refit_search.py` for a wider one.
"""
