"""The options of the command, of `train`, of `Model` and of the estimators, each defined once.

Start at `settings.py`, which lists them. `option.py` checks one value, and `configure/` checks them together.
"""
