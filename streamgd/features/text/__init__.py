"""Free text: `sentences.py` tells it from the levels of a category, and `tokens.py` cuts it into words."""
