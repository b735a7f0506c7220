"""Export of a fitted model as one SQL query, which gives what `predict` would or stops with an error.

Start at `query.py`. It takes the linear predictor from `margins.py`, which takes each term's expression from
`terms.py`, which reads columns through `row.py`. What differs between engines is in `dialects/`.
"""
