"""The loss, its gradient and its curvature, summed over rows. Start at `quadratic.py`.

`passes.py` has the passes that fill a `Quadratic`. `measuring.py`, `gram.py` and `sparse_kernels.py` do the work for
each batch. Where large factors leave no room for a matrix, `cells.py` keeps the curvature and `effects.py` solves it.
"""
