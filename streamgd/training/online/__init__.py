"""Learning events as they come, one or a table at a time. Start at `learner.py`."""
