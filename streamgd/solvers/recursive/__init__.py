"""The rule newton: second-order steps, one row at a time. For least squares each step leaves the exact fit.

Start at `solver.py`. `triangle.py` has the linear algebra, `state.py` the arrays, and `steps.py` the learning kernel.
"""
