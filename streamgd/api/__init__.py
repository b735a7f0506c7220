"""What Python programs call. Start at `model.py`; `train.py` makes a model from data, and `readers.py` yields rows."""
