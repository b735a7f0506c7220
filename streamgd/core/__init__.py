"""What every other package may use: errors, notes, the kinds of column, files, threads and stored dataclasses."""
