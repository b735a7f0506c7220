"""The solvers, which turn batches of rows into coefficients. Start at `interface/solver.py`.

`choice.py` and `hand_over.py` pick among the solvers of `full_pass/`, `tuning/`, `sgd/`, `recursive/` and
`polishing.py`. Those share `weights.py`, `statistics.py`, `basis.py`, `sums/`, `prior/` and `algebra/`.
"""
