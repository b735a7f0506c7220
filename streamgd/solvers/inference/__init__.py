"""Standard errors, from sums over rows. docs/inference.md gives the formulas."""
