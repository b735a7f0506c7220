"""Writes a generated table whose first column, y, is the target: workloads.py KIND ROWS COLUMNS PATH"""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, parquet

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


def tokens(sizes: list[int], columns: int, rng: np.random.Generator) -> Iterator[dict[str, object]]:
    """Each row is so many words from one vocabulary of 100,000, with Zipf's law."""
    names = pa.array(["".join(rng.choice(list(ascii_lowercase), rng.integers(3, 10))) for _ in range(100_000)])
    effects = rng.normal(0, 0.3, len(names))
    for size in sizes:
        codes = np.exp(rng.uniform(0, np.log(len(names)), (columns, size))).astype(int)
        table = {"y": np.where(effects[codes].sum(axis=0) + rng.logistic(size=size) > 0, 1, -1)}
        yield table | {f"word{n}": names.take(code) for n, code in enumerate(codes)}


def firm_years(sizes: list[int], columns: int, rng: np.random.Generator) -> Iterator[dict[str, np.ndarray]]:
    """Each firm has a row for each of 50 years. The numbers and the noise have a part for either."""
    years, first_row = rng.normal(size=(50, columns + 1)), 0
    firms = rng.normal(size=(sum(sizes) // 50 + 1, columns + 1))
    for size in sizes:
        firm, year = np.divmod(first_row + np.arange(size), 50)
        noise, *values = (firms[firm] + years[year] + rng.standard_normal((size, columns + 1))).T
        yield {"y": sum(values) + noise, "firm": firm, "year": year} | {f"x{n}": x for n, x in enumerate(values)}
        first_row += size


def panel(sizes: list[int], columns: int, rng: np.random.Generator) -> Iterator[dict[str, np.ndarray]]:
    """Each worker has ten rows, a tenth of them at other firms. There is a firm for every twenty workers."""
    firm_effects, first_row = rng.normal(size=sum(sizes) // 200), 0
    for size in sizes:
        worker = np.arange(size) // 10
        usual, other = rng.integers(len(firm_effects), size=(2, size))
        firm = np.where(rng.random(size) < 0.1, other, usual[worker])
        effects = (rng.normal(size=size)[worker] + firm_effects[firm]) / 2
        values = effects + rng.standard_normal((columns, size))
        table = {"y": 1 * (rng.logistic(values.mean(axis=0) + effects) > 0), "worker": first_row // 10 + worker}
        yield table | {"firm": firm} | {f"x{n}": x for n, x in enumerate(values)}
        first_row += size


def write_vowpal_wabbit(tables: Iterable[pa.Table], path: str) -> None:
    """Numbers go into one namespace, and text into another. A code starts with the number of its column."""
    join = compute.binary_join_element_wise
    with Path(path).open("w") as file:
        for table in tables:
            texts = {name: table[name].cast(pa.string()) for name in table.column_names}
            values = [join(name, text, ":") for name, text in texts.items() if name.startswith("x")]
            words = [join(name[4:], text, "") for name, text in texts.items() if name.startswith("code")]
            words += [text for name, text in texts.items() if name.startswith("word")]
            parts = [texts["y"], *["|numbers"] * bool(values), *values, "|words", *words, "\n"]
            file.writelines(join(*parts, " ").to_pylist())


def write(kind: str, rows: int, columns: int, path: str) -> None:
    group = CELLS_IN_A_GROUP // columns
    sizes = [min(group, rows - start) for start in range(0, rows, group)]
    make = {each.__name__: each for each in (numbers, rounded, clicks, tokens, firm_years, panel)}[kind]
    tables = map(pa.table, make(sizes, columns, np.random.default_rng(0)))
    if path.endswith(".vw"):
        write_vowpal_wabbit(tables, path)
        return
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
