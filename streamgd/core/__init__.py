"""What every other package may use: errors, notes, the kinds of column, files, threads and stored dataclasses.

The modules stand alone, and know nothing of models. `schema.py` has the types that pass from readers to the encoder.
"""
