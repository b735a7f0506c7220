"""Stored files as bytes, whatever their format: finding them, opening them, and telling whether they have changed.

Start at `listing.py`, which turns what the user named into the `StoredFile`s of `file.py`.
"""
