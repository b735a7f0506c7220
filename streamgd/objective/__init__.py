"""What is minimised: losses, links and penalties.

Start at `loss.py`, which says what a loss is. `regression.py` and `classification.py` have the losses, `losses.py`
lists them for kernels, and `objective.py` adds the penalties.
"""
