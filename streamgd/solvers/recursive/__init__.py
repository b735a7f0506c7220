"""The rule newton: second-order steps, one row at a time. For least squares each leaves the exact fit."""
