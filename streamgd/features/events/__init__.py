"""Reading events: one dict becomes a batch of one row. Start at `rows.py`; `walk/` is its compiled fast path."""
