"""Learning on from rows that will not be read again, which live on as a quadratic in the coefficients.

Start at `summary.py`, which holds what one solver hands to the next. `extension.py` extends the quadratic to new
columns and labels, and `remainder.py` corrects it where the loss is far from a parabola.
"""
