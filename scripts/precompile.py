"""Runs the usual jobs on a little data, so that their kernels are compiled. The wheel's build keeps those."""

import itertools
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import streamgd
from streamgd.cli import run
from streamgd.core.threads import allowed_cores
from streamgd.jit.cache import ship_to

NUMBERS, MIXED = "--features x,z", "--features x,z,holes,town,user"
JOBS = [  # those of one line share most of their kernels
    [f"y {NUMBERS} --solver sgd", f"yes {MIXED} --solver sgd"],
    [f"kind {MIXED} --solver sgd", f"y {MIXED} --batch-size 32", f"y {MIXED} --memory 500"],
    [f"y {NUMBERS} --rule plain", f"yes {MIXED} --rule adam"],
    [f"kind {MIXED} --rule ftrl", f"y {MIXED} --solver sgd --l1 0.01"],
    [f"y {NUMBERS}", f"y {MIXED}", f"yes {NUMBERS}", f"yes {MIXED} --solver lbfgs", f"kind {MIXED} --solver lbfgs"],
    ["y --features x,holes,town --absorb user,kind --cluster-by user", "yes --features x,town,item"],
    ["y --features x,town,item", f"yes {MIXED}"],
    [f"kind {NUMBERS}", f"y {MIXED} --l1 0.01", f"count {MIXED} --loss poisson", "y --features vector"],
    ["yes --features vector", f"y {MIXED} --curves all --interact auto", f"yes {NUMBERS} --curves all"],
    ["yes --text note --features note", "kind --text note --features note", "yes --features tags"],
    ["yes --text note --features note --solver sgd", "kind --text note --features note --solver sgd"],
]


def table(rows: int = 3000) -> pa.Table:
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, rows))
    return pa.table(
        {
            "x": x,
            "z": z,
            "holes": np.where(z > 1, np.nan, rng.normal(size=rows)),
            "town": rng.choice(["Bath", "Rye", "York"], rows),
            "user": [f"u{n}" for n in rng.integers(400, size=rows)],
            "item": [f"i{n}" for n in np.arange(rows) % 2100],
            "note": [" ".join(f"w{n}" for n in words) for words in rng.integers(900, size=(rows, 8))],
            "y": x + noise,
            "yes": x + noise > 0,
            "kind": np.array(["a", "b", "c"])[np.digitize(x + noise, [-1, 1])],
            "count": rng.poisson(np.exp(x / 2)),
        }
    )


def commands(jobs: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rows = table()
        pyarrow.csv.write_csv(rows, "rows.csv")
        vectors = pa.array(np.random.default_rng(0).normal(size=(rows.num_rows, 100)).tolist())
        tags = pa.array([note.split() for note in rows["note"].to_pylist()])
        pyarrow.parquet.write_table(rows.append_column("vector", vectors).append_column("tags", tags), "rows.parquet")
        for job in jobs:
            data = "rows.csv" if MIXED in job else "rows.parquet"
            lines = [f"train {data} --model m --quiet --target {job}", f"predict m {data} --output p.csv"]
            for line in [*lines, f"evaluate m {data}", "show m"]:
                if run(line.split()):
                    sys.exit(f"streamgd {line} has failed")


def sparse_files() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        rows = list(enumerate(table()["x"].to_pylist()))
        Path("rows.vw").write_text("".join(f"{n % 2} 'n{n}|a x:{x} |b w{n % 500}\n" for n, x in rows))
        Path("rows.svm").write_text("".join(f"{n % 2} 1:{x} {2 + n % 500}:1\n" for n, x in rows))
        for name in ("rows.vw", "rows.svm"):
            if run(f"train {name} --model m --quiet --target label".split()):
                sys.exit(f"streamgd train {name} has failed")


def events() -> None:
    for target, rule in itertools.product(("y", "yes", "kind"), ("newton", "adaptive")):
        model = streamgd.Model(rule=rule)
        for row in table(50).to_pylist():
            x = {name: row[name] for name in ("x", "z", "holes", "town")}
            model.learn_one(x, row[target])
            model.predict_one(x)
        model.learn_many(table(50).select(list(x)), table(50)[target])
        model.learn_one({f"word {n}": 2 for n in range(200)}, row[target])
        model.summary()
        model.explain_one(x)
    streamgd.train(table(), "y", features="x,town").predict_interval(table())


if __name__ == "__main__":
    workers, spawn = min(allowed_cores(), len(JOBS)), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn, initializer=ship_to, initargs=(Path(sys.argv[1]).absolute(),)) as pool:
        for task in [*(pool.submit(commands, jobs) for jobs in JOBS), pool.submit(sparse_files), pool.submit(events)]:
            task.result()
