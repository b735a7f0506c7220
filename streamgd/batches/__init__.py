"""Rows as numbers, which the encoder makes and the solvers learn from, and the sums that a pass takes over them."""
