"""Stochastic gradient descent, for files and for events.

`solver.py` runs the epochs of a job, `optimizer.py` holds what is learned, and `kernel/loop.py` learns each row, by one
of the rules in `rules.py`.
"""
