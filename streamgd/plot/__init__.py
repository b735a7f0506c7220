"""The pictures, drawn with matplotlib. Start at `figure.py` for that of a model, or at `evaluation.py`."""
