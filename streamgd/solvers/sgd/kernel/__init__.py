"""The compiled inner loop of SGD, which learns one row after another. Start at `loop.py`."""
