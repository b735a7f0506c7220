"""Where a model may bend. Start at `planner.py`, which chooses the grids of the terms in `terms/smooths.py`."""
