"""Columns in SQL, read as the readers would read them."""
