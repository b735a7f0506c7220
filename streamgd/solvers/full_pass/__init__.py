"""The solver that takes one step for each pass over the data. Start at `loop.py`."""
