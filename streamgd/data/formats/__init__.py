"""StoredFile formats."""
