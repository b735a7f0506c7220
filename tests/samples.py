"""Data and helpers that the tests share."""

import subprocess
import sys

import numpy as np
import pandas as pd

TOWNS = {"Bath": 0.5, "Hull": -0.4, "York": 0.0}


def houses(rows=600, seed=0, gaps=True):
    """Unscaled numbers, a text column and gaps, with a target for each kind of loss."""
    rng = np.random.default_rng(seed)
    size, age = rng.normal(1500, 400, rows), rng.uniform(0, 0.09, rows)
    town = rng.choice(list(TOWNS), rows, p=[0.2, 0.3, 0.5])
    margin = (size - 1500) / 800 - 10 * age + np.array([TOWNS[name] for name in town])
    frame = pd.DataFrame({"size": size, "age": np.where(gaps & (rng.random(rows) < 0.1), np.nan, age), "town": town})
    noisy = np.column_stack([margin, -margin, 0 * margin]) + rng.gumbel(size=(rows, 3))
    return frame.assign(
        price=100 + 30 * margin + 10 * rng.standard_t(5, rows),
        sold=(margin + rng.logistic(size=rows) > 0).astype(int),
        visits=rng.poisson(np.exp(0.5 + margin)),
        cost=rng.gamma(3, np.exp(2 + margin) / 3),
        style=np.array(["flat", "barn", "villa"])[noisy.argmax(axis=1)],
    )


FEATURES = ["size", "age", "town"]


def design(frame, standardized=False, every_level=False):
    """The columns that a model of `houses` has, by its own names, without the intercept."""
    numbers = frame[["size", "age"]]
    filled = numbers.fillna(numbers.mean())
    X = (filled - numbers.mean()) / numbers.std(ddof=0) if standardized else filled
    if numbers["age"].isna().any():
        X["age is missing"] = numbers["age"].isna() * 1.0
    towns = list(TOWNS) if every_level else ["Bath", "Hull"]
    return X.assign(**{f"town={town}": (frame["town"] == town) * 1.0 for town in towns})


def least_squares(X, y):
    X = np.column_stack([np.ones(len(X)), X])
    return X @ np.linalg.lstsq(X, y)[0]


def assert_equal_to_rounding(model, other, rows):
    """Compare predictions, since rounding moves coefficients much further along columns that are aliased."""
    assert (list(model.coefficients), model.step) == (list(other.coefficients), other.step)
    np.testing.assert_allclose(model.predict(rows), other.predict(rows), rtol=1e-9, atol=1e-9)


def command(*arguments):
    return [sys.executable, "-m", "streamgd", *map(str, arguments)]


def streamgd_command(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, encoding="utf-8", timeout=200, **options)
