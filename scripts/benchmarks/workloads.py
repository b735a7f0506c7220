"""Writes a generated table whose first column, y, is the target: workloads.py KIND ROWS COLUMNS PATH"""

import sys
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

CELLS_IN_A_GROUP = 5_000_000


def numbers(sizes: list[int], columns: int, rng: np.random.Generator) -> Iterator[dict[str, np.ndarray]]:
    slopes = rng.uniform(-1, 1, columns)
    for size in sizes:
        values = rng.standard_normal((columns, size))
        yield {"y": slopes @ values + rng.standard_normal(size)} | {f"x{n}": x for n, x in enumerate(values)}


def rounded(sizes: list[int], columns: int, rng: np.random.Generator) -> Iterator[dict[str, np.ndarray]]:
    """Five decimals make short text, and Parquet pages that Snappy can compress and is slower to read."""
    for table in numbers(sizes, columns, rng):
        yield {name: column.round(5) for name, column in table.items()}


def clicks(sizes: list[int], columns: int, rng: np.random.Generator) -> Iterator[dict[str, object]]:
    """A third of the columns are numbers. The rest are codes with Zipf's law, of 5 to a million levels."""
    counts = np.logspace(0.7, 6, columns - columns // 3).astype(int)
    names = pa.array(np.char.mod("h%07x", rng.permutation(counts.max()) * 251))
    effects = [rng.normal(0, 0.3, count) for count in counts]
    for size in sizes:
        values = rng.standard_normal((columns // 3, size)).round(3)
        codes = [np.exp(rng.uniform(0, np.log(count), size)).astype(int) for count in counts]
        margin = values.sum(axis=0) / 10 + sum(effect[code] for effect, code in zip(effects, codes, strict=True))
        table = {"y": np.where(margin + rng.logistic(size=size) > 1.5, 1, -1)}
        table |= {f"x{n}": x for n, x in enumerate(values)}
        yield table | {f"code{n}": names.take(code) for n, code in enumerate(codes)}


def write(kind: str, rows: int, columns: int, path: str) -> None:
    group = CELLS_IN_A_GROUP // columns
    sizes = [min(group, rows - start) for start in range(0, rows, group)]
    make = {"numbers": numbers, "rounded": rounded, "clicks": clicks}[kind]
    tables = map(pa.table, make(sizes, columns, np.random.default_rng(0)))
    first = next(tables)
    if path.endswith(".csv"):
        unquoted = csv.WriteOptions(quoting_style="none", quoting_header="none")
        writer = csv.CSVWriter(path, first.schema, write_options=unquoted)
    else:
        writer = parquet.ParquetWriter(path, first.schema, use_dictionary=kind == "clicks")
    with writer:
        for table in chain([first], tables):
            writer.write_table(table)


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
