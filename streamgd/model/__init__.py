"""The fitted model, and all that is done with it without learning. Start at `fitted.py`.

`scoring.py` and `output.py` predict, and `evaluation/` measures. `report.py` describes a model, from `coefficients.py`,
`inference.py` and `effects.py`. `rating/` makes a rating table. `file.py` and `migrations/` store it.
"""
