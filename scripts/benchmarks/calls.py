"""Calls on tables, beside those that a user would make instead: how many times as fast ours are."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from measuring import print_table
from river import linear_model as river
from sklearn import linear_model as scikit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from streamgd.river import SGDClassifier, SGDRegressor
from streamgd.sklearn import StreamClassifier, StreamRegressor

ROUNDS = 15
CALLS = [
    ("learn_many", 100),
    ("learn_many", 100_000),
    ("partial_fit", 100),
    ("partial_fit", 100_000),
    ("predict", 1000),
    ("predict", 1_000_000),
    ("fit", 1000),
    ("fit", 1_000_000),
]
REGRESSORS = {
    "learn_many": (SGDRegressor, river.LinearRegression),
    "partial_fit": (StreamRegressor, scikit.SGDRegressor),
    "predict": (StreamRegressor, scikit.Ridge),
    "fit": (StreamRegressor, scikit.Ridge),
}
CLASSIFIERS = {
    "learn_many": (SGDClassifier, river.LogisticRegression),
    "partial_fit": (StreamClassifier, partial(scikit.SGDClassifier, "log_loss")),
    "predict": (StreamClassifier, scikit.LogisticRegression),
    "fit": (StreamClassifier, scikit.LogisticRegression),
}
KINDS = ("pandas", "Polars", "NumPy", "integers", "gaps", "text", "two labels")


def table_of(kind: str, rows: int) -> tuple[Any, Any]:
    """Return ten columns of this kind, and a target."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, 10))).add_prefix("x")
    y = X.sum(axis=1) + 3 * rng.normal(size=rows)
    match kind:
        case "Polars":
            return pl.from_pandas(X), pl.from_pandas(y)
        case "NumPy":
            return np.ascontiguousarray(X), y.to_numpy()
        case "integers":
            return X.round().astype(int), y
        case "gaps":
            return X.mask(rng.random(X.shape) < 0.1), y
        case "text":
            return X.assign(**{name: rng.choice(list("abcdefgh"), rows) for name in ("x8", "x9")}), y
        case "two labels":
            return X, y > 0
    return X, y


def preparation(kind: str, X: Any) -> Callable[[Any], Any]:
    """Return what the other library needs in front of its model, already fitted."""
    if kind == "gaps":
        step = SimpleImputer()
    elif kind == "text":
        texts = make_column_selector(dtype_exclude="number")
        step = make_column_transformer((OneHotEncoder(sparse_output=False), texts), remainder="passthrough")
    else:
        return lambda X: X
    return step.set_output(transform="pandas").fit(X).transform


def seconds(call: Callable[[], Any]) -> float:
    """Time a call by the clock, since some use threads."""
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def compare(method: str, rows: int, kind: str) -> str:
    if method == "learn_many" and kind == "NumPy":  # River takes only data frames
        return ""
    X, y = table_of(kind, rows)
    prepare = preparation(kind, X)
    ours, theirs = (make() for make in (CLASSIFIERS if kind == "two labels" else REGRESSORS)[method])
    rest = [y, [False, True]] if (method, kind) == ("partial_fit", "two labels") else [y]
    if method == "predict":
        ours.fit(X[:10_000], y[:10_000])
        theirs.fit(prepare(X[:10_000]), y[:10_000])
        rest = []
    calls = partial(getattr(ours, method), X, *rest), lambda: getattr(theirs, method)(prepare(X), *rest)
    _, *rounds = ([seconds(call) for call in calls] for _ in range(1 + ROUNDS))
    return f"{statistics.median(other / own for own, other in rounds):.2g}"


if __name__ == "__main__":
    print_table(
        ["call", "rows", *KINDS],
        ([f"`{method}`", f"{rows:,}", *(compare(method, rows, kind) for kind in KINDS)] for method, rows in CALLS),
    )
