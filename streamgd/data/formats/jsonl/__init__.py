"""JSON Lines, and the columns of dicts in general, whether they were parsed from lines or given in Python."""
