"""`predict_one` and `learn_one` on ten numbers, beside River's own model behind its scaler."""

import statistics
import time
from typing import Any

import numpy as np
from measuring import print_table
from river import linear_model, preprocessing

from streamgd.river import SGDRegressor

MODELS = {
    "streamgd": SGDRegressor,
    "River": lambda: preprocessing.StandardScaler() | linear_model.LinearRegression(),
}


def microseconds(model: Any, rows: list[tuple[dict[str, float], float]]) -> float:
    began = time.perf_counter()
    for x, y in rows:
        model.predict_one(x)
        model.learn_one(x, y)
    return (time.perf_counter() - began) / len(rows) * 1e6


if __name__ == "__main__":
    values = np.random.default_rng(0).standard_normal((50_000, 10)).tolist()
    rows = [(dict(zip("abcdefghij", row, strict=True)), sum(row)) for row in values]
    _, *rounds = ([microseconds(make(), rows) for make in MODELS.values()] for _ in range(6))
    own, other = map(statistics.median, zip(*rounds, strict=True))
    print_table([*MODELS, "ahead by"], [[f"{own:.1f} µs", f"{other:.1f} µs", f"{other / own:.1f}x"]])
