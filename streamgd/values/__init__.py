"""What a value means, wherever it comes from: a file, a table or an event.

Start at `parser.py`, which converts a column, and `infer.py`, which chooses its kind. The modules for numbers, dates,
text, vectors and sparse columns hold their rules. `objects.py` and `events.py` bring Python's objects to the parser.
"""
