"""Delimited text: bytes to records to columns."""
