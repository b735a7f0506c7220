"""Standard errors, from sums over rows. docs/model.md gives the formulas. Start at `uncertainty.py`.

A robust covariance is the sandwich H^-1 M H^-1. `information.py` holds the bread H, which a solver gives or
`curvature.py` sums. `meat.py` sums M, with `clusters.py`, and `totals.py` what the dispersion and the deviance need.
"""
