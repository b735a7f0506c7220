"""Reading events: one dict becomes a batch of one row, with the features that a table would give it.

Start at `schema.py`, which checks a dict and says what each key is. `encoding.py` then makes the batch, and `walk/`
does both in one compiled call for the usual events. `naming.py` serves explanations.
"""
