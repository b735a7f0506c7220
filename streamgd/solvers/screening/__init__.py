"""Quick tests of what a linear fit has missed."""
