"""JSON Lines: bytes to objects to columns."""
