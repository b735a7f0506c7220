"""The pictures that `streamgd plot` draws with matplotlib. Start at `figure.py`."""
