"""Delimited text. Start at `reader.py`: `dialect.py` reads a file's first lines, and `parse.py` each of its chunks."""
