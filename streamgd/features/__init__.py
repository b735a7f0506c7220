"""Turns Arrow tables and dicts into batches of numbers. It knows no files and no solvers.

Start at `encoder.py`, which holds a model's terms, and `terms/term.py`, which says what a term is. `vocabulary/`
numbers levels and names, and `events/` reads one dict at a time. `sample/`, `text/` and `curves/` help to choose the
terms.
"""
