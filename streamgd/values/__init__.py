"""Stored values as the canonical type of their kind. Knows no files."""
