"""Rows as numbers, which the encoder makes and the solvers learn from, and the sums that a pass takes over them.

Start at `batch.py`. `accumulator.py` is the interface between the solvers and the engine that runs their passes.
"""
