"""The fitted model, and all that is done with it without learning. Start at `fitted.py`.

`scoring.py`, `output.py` and `metrics.py` predict and evaluate. `report.py` describes a model, from `coefficients.py`,
`inference.py` and `effects.py`. `file.py` and `migrations/` store it.
"""
