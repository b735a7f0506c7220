"""The solver that takes one step for each pass over the data. `fit.py` has its loop."""
