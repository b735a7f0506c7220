"""A model as a rating table, from which a spreadsheet predicts.

`keys.py` says what a row of it applies to, `table.py` makes the rows, and `as_csv.py` writes them.
"""
