"""Events beside River: the loss of each row before it is learned, and the CPU time for each kind of row."""

import datetime as dt
import json
import numbers
import random
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from measuring import FOLDER, MODEL, in_turn, print_table, script
from measuring import streamgd as streamgd_command
from river import compose, datasets, evaluate, linear_model, metrics, optim, preprocessing

import streamgd
from streamgd.river import SGDClassifier, SGDRegressor

Row = dict[str, Any]
EVENTS, LINES, ROUNDS = 20_000, 1_000_000, 3
START = dt.datetime(2024, 1, 1)
STREAMS = {
    "TrumpApproval": (metrics.MAE, linear_model.LinearRegression),
    "WaterFlow": (metrics.MAE, linear_model.LinearRegression),
    "AirlinePassengers": (metrics.MAE, linear_model.LinearRegression),
    "ChickWeights": (metrics.MAE, linear_model.LinearRegression),
    "Phishing": (metrics.LogLoss, linear_model.LogisticRegression),
    "ImageSegments": (metrics.CrossEntropy, linear_model.SoftmaxRegression),
}


def times_as_days(x: Row) -> Row:
    return {k: v.toordinal() + getattr(v, "hour", 0) / 24 if isinstance(v, dt.date) else v for k, v in x.items()}


def losses(name: str) -> list[str]:
    (metric, kind), stream = STREAMS[name], list(getattr(datasets, name)())
    options = [{"intercept_lr": rate} for rate in (0.01, 0.1)] if metric is metrics.MAE else [{}]
    rivals = []
    for model in (kind(optim.SGD(rate), **more) for rate in (0.001, 0.01, 0.1) for more in options):
        prepared = compose.FuncTransformer(times_as_days) | compose.SelectType(numbers.Number)
        with suppress(OverflowError):
            pipeline = prepared | preprocessing.StandardScaler() | model
            rivals.append(evaluate.progressive_val_score(stream, pipeline, metric()).get())
    ours = SGDRegressor if metric is metrics.MAE else SGDClassifier
    own = [evaluate.progressive_val_score(stream, ours(memory=memory), metric()).get() for memory in (None, "auto")]
    return [name, metric.__name__, *(f"{loss:.3g}" for loss in (*own, np.nanmin(rivals)))]


def indicators(x: Row) -> Row:
    return dict((f"{key}={value}", 1) if isinstance(value, str) else (key, value) for key, value in x.items())


def scaled(first: Callable[[Row], Row] | None = None, last: Any = linear_model.LinearRegression) -> Callable[[], Any]:
    def pipeline() -> Any:
        rest = preprocessing.StandardScaler() | last()
        return compose.FuncTransformer(first) | rest if first else rest

    return pipeline


def crossed() -> Any:
    first = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 11))).add_prefix("x")
    return streamgd.train(first, "x10", interact=["x0:x1", "x2:x3"])


rng = random.Random(0)
KINDS: dict[str, tuple[Callable[[Row, int], Row], Callable[[], Any], Callable[[], Any]]] = {
    "ten numbers": (lambda x, n: x, SGDRegressor, scaled()),
    "a tenth of them absent": (lambda x, n: {k: v for k, v in x.items() if rng.random() > 0.1}, SGDRegressor, scaled()),
    "in any order": (lambda x, n: dict(rng.sample(list(x.items()), len(x))), SGDRegressor, scaled()),
    "and a date": (
        lambda x, n: x | {"at": START + dt.timedelta(minutes=n)},
        SGDRegressor,
        scaled(lambda x: x | {"at": x["at"].timestamp()}),
    ),
    "and a date as text": (
        lambda x, n: x | {"at": (START + dt.timedelta(minutes=n)).isoformat()},
        SGDRegressor,
        scaled(lambda x: x | {"at": dt.datetime.fromisoformat(x["at"]).timestamp()}),
    ),
    "and 3 x 20 levels": (
        lambda x, n: x | {k: f"v{rng.randrange(20)}" for k in "abc"},
        SGDRegressor,
        scaled(indicators),
    ),
    "and new levels": (lambda x, n: x | {"user": f"u{rng.randrange(n + 1)}"}, SGDRegressor, scaled(indicators)),
    "and two crossings": (
        lambda x, n: x,
        crossed,
        scaled(lambda x: x | {"a": x["x0"] * x["x1"], "b": x["x2"] * x["x3"]}),
    ),
    "for seven classes": (lambda x, n: x, SGDClassifier, scaled(last=linear_model.SoftmaxRegression)),
    "twenty words": (
        lambda x, n: {f"w{int(50_000 ** rng.random())}": 1 for _ in range(20)},
        SGDRegressor,
        linear_model.LinearRegression,
    ),
}


def medians(timers: list[Callable[[], float]]) -> list[float]:
    """They take turns, and the first round only warms up."""
    _, *rounds = ([timer() for timer in timers] for _ in range(1 + ROUNDS))
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def event_times(kind: str) -> list[str]:
    shaped, *models = KINDS[kind]
    rows = [shaped({f"x{j}": rng.gauss(0, 1) for j in range(10)}, n) for n in range(EVENTS)]

    def microseconds(model: Any) -> float:
        began = time.process_time()
        for n, x in enumerate(rows):
            model.predict_one(x)
            model.learn_one(x, n % 7)
        return (time.process_time() - began) / EVENTS * 1e6

    own, other = medians([lambda: microseconds(models[0]()), lambda: microseconds(models[1]())])
    return [kind, f"{own:.1f} µs", f"{other:.1f} µs", f"{other / own:.1f}x"]


def line_times(kind: str) -> list[str]:
    """Time whole processes that answer and learn each line of a piped file, by the clock."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows = [KINDS[kind][0]({f"x{j}": round(rng.gauss(0, 1), 5) for j in range(10)}, n) for n in range(EVENTS)]
    ours = [json.dumps(x | {"y": round(x["x0"] + rng.gauss(0, 1), 5)}) for x in rows]
    pairs = (" ".join(f"{name}:{value}" for name, value in indicators(x).items()) for x in rows)
    theirs = [f"{json.loads(line)['y']} | {features}" for line, features in zip(ours, pairs, strict=True)]
    jobs = [
        (ours, streamgd_command("learn", MODEL, "--target", "y", "--quiet")),
        (theirs, script("peers", "vowpal_wabbit_answers", "/dev/stdin")),
    ]
    commands = []
    for n, (lines, command) in enumerate(jobs):
        (path := FOLDER / f"lines-{n}").write_text("\n".join([*lines, ""]) * (LINES // EVENTS))
        pipeline = 'rm -f "$1"; data=$2; shift 2; cat "$data" | "$@" > "$data.answers"'
        commands.append(["/bin/sh", "-c", pipeline, "sh", MODEL, path, *command])
    own, other = (cost.seconds / LINES * 1e6 for cost in in_turn(commands))
    return [kind, f"{own:.1f} µs", f"{other:.1f} µs", f"{other / own:.1f}x"]


if __name__ == "__main__":
    print_table(["stream", "loss", "streamgd", 'memory="auto"', "River, tuned"], map(losses, STREAMS))
    print_table(["rows", "streamgd", "River", "ahead by"], map(event_times, KINDS))
    headings = ["lines", "`streamgd learn`", "Vowpal Wabbit, `-p`", "ahead by"]
    print_table(headings, map(line_times, ("ten numbers", "and 3 x 20 levels")))
