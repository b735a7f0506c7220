"""The normal prior on the coefficients: its blocks, which of them are shrunk, and by how much.

Start at `prior.py`, which turns the blocks (`blocks.py`) and their variances (`shrinkage.py`) into a penalty. Between
two passes, `full_pass/prior_update.py` applies `defaults.py`, `empirical_bayes.py` and `mundlak.py` to the sums.
"""
