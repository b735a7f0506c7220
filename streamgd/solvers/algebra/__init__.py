"""Dense linear algebra for the solvers, in NumPy and kernels, since importing SciPy takes longer than most fits.

`factorisation.py` solves systems that may be singular, `aliasing.py` says which coefficients then give way, and
`lasso.py` adds an L1 penalty.
"""
