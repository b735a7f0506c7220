"""What a solver is. Start at `solver.py`."""
