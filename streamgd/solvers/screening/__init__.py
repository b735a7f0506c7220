"""Quick tests of what a fit has missed, from its residuals on a sample and without fitting again.

`residuals.py` finds those. `nonlinearity.py` is behind the note that suggests curves, and `terms.py` ranks the
crossings that a model with curves might take in.
"""
