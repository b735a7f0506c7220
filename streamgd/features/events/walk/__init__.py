"""The fast path for events: one compiled call walks a dict, fills in a batch of one row and runs a solver's kernel.

Start at `kernel.py`, which lists the steps. `walker.py` binds it to a model, with the tables that `plan.py` makes of
the terms, and `arguments.py` describes what the kernel is given. `../schema.py` and `../encoding.py` define the result,
and read every row that the kernel gives up on.
"""
