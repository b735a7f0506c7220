"""Choosing penalties by cross-validation."""
