"""Writing predictions as CSV or Parquet."""

import csv
import io
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from streamgd.core.arrays import from_strings
from streamgd.core.errors import DataError, UsageError, check_choice
from streamgd.core.files import replacing, replacing_folder, writing
from streamgd.core.messages import printable
from streamgd.core.threads import allowed_cores, map_ahead
from streamgd.data import Source
from streamgd.engine.executor import Supervisor
from streamgd.engine.reading import MOST_CELLS, Shard, even_slices
from streamgd.engine.workers import connect
from streamgd.model.fitted import Fitted
from streamgd.model.scoring import Scored, predictions, scored
from streamgd.options.settings import Settings

Oddities = Counter[str]
"""How many rows were `bad`, had an `unseen` level, or had a number `beyond` its curve."""
_FORMULA = r"(?s)^(\s*[=@+-]|[\t\r])."  # how text starts that a spreadsheet would run
_SIGNED_NUMBER = r"^ *[+-][.,]?\d[\d., ]*([eE][+-]?\d+)?%? *$"


def write(fitted: Fitted, parts: Iterable[Scored], path: Path | None, source: Source, threads: int | None) -> Oddities:
    """Write to a file that appears only when complete, or to stdout."""
    suffix, oddities = path.suffix.lower() if path and path.suffix else ".csv", Counter[str]()
    check_choice("The suffix of --output", suffix, WRITERS)
    threads = threads or allowed_cores() if source.repeatable else 1  # a pipe's answers must not wait for its next rows
    with replacing(path) if path else _standard_output() as file:
        if not _written(_tables(fitted, parts, oddities), suffix, file, threads):
            raise DataError(f"{source.name} has no rows.")
    return oddities


def write_parts(fitted: Fitted, source: Source, given: Settings, keep: Sequence[str], folder: Path | None) -> Oddities:
    """On a cluster: a Parquet file for each shard, in a folder that appears only when complete.

    Workers send their files to the driver, so only it needs the folder.
    """
    if folder is None:
        raise UsageError("On a cluster, predict writes a folder of Parquet files. Name it with --output.")
    oddities, arguments = Counter[str](), (fitted.without_solver(), source, given, keep)
    with connect(given, source) as workers, replacing_folder(folder, "part-*.parquet") as draft:
        results = workers.results(_part, [[shard] for shard in workers.shards], arguments, Supervisor())
        for number, (data, more) in enumerate(results):
            oddities.update(more)
            if data:
                (draft / f"part-{number:06}.parquet").write_bytes(data)
        if not any(draft.iterdir()):
            raise DataError(f"{source.name} has no rows.")
    return oddities


def _part(
    shards: list[Shard], fitted: Fitted, source: Source, given: Settings, keep: Sequence[str]
) -> tuple[bytes, Oddities]:
    file, oddities = io.BytesIO(), Counter[str]()
    _written(_tables(fitted, scored(fitted, source, given, keep, shards[0]), oddities), ".parquet", file, 1)
    return file.getvalue(), oddities


def _tables(fitted: Fitted, parts: Iterable[Scored], oddities: Oddities) -> Iterator[pa.Table]:
    for part in parts:
        oddities.update(bad=0 if part.used is None else int((~part.used).sum()), unseen=part.unseen, beyond=part.beyond)
        kept = dict(zip(part.kept.schema.names, part.kept.columns, strict=True)) if part.kept is not None else {}
        own = predictions(fitted, part)
        if clash := kept.keys() & own.keys():
            raise UsageError(f"Cannot keep {min(clash)!r}: the predictions have a column of that name.")
        if len(part.margins):
            yield pa.table({name: _plain(array) for name, array in (kept | own).items()})


def _written(tables: Iterator[pa.Table], suffix: str, file: BinaryIO, threads: int) -> bool:
    if (first := next(tables, None)) is None:
        return False
    try:
        WRITERS[suffix](first, tables, file, threads)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise DataError(f"A column in --keep cannot be written to a {suffix} file: {error}") from None
    return True


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    with writing("to standard output"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


def _plain(array: pa.Array) -> pa.Array:
    if array.type == pa.null():  # this file lacks a kept column, but the next may have it
        return array.cast(pa.string())
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _parquet(first: pa.Table, rest: Iterator[pa.Table], file: BinaryIO, _threads: int) -> None:
    import pyarrow.parquet as pq

    texts = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    compression = dict.fromkeys(texts, "snappy")  # predictions have too many digits to gain from it
    with pq.ParquetWriter(
        file, first.schema, use_dictionary=texts, compression=compression, write_page_checksum=True
    ) as writer:
        for table in chain([first], rest):
            writer.write_table(table if table.schema == first.schema else table.cast(first.schema))


def _csv(first: pa.Table, rest: Iterator[pa.Table], file: BinaryIO, threads: int) -> None:
    names = _inert(from_strings(first.schema.names)).to_pylist()
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(names)
    rows = max(1, MOST_CELLS // len(names))
    tables = (table[some] for table in chain([first], rest) for some in even_slices(len(table), rows))
    lines = map_ahead(_lines, tables, threads, background=False) if threads > 1 else map(_lines, tables)
    for block in chain([header.getvalue().encode()], lines):
        file.write(_for_a_terminal(block) if file.isatty() else block)
        file.flush()


def _for_a_terminal(block: bytes | pa.Buffer) -> bytes:
    return "\n".join(map(printable, bytes(block).decode().split("\n"))).encode()


def _lines(table: pa.Table) -> pa.Buffer:
    import pyarrow.csv

    columns = [_inert(column) for column in table.columns]
    if len(columns) == 1 and columns[0].null_count:  # an empty line would be no row to a reader, so write ""
        columns = [columns[0].cast(pa.string()).fill_null(from_strings([""])[0])]
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, table.schema.names), sink, pyarrow.csv.WriteOptions(include_header=False))
    return sink.getvalue()


def _inert(array: pa.Array) -> pa.Array:
    """Text with an apostrophe before any value that a spreadsheet would take for a formula."""
    if pa.types.is_primitive(array.type) or pa.types.is_decimal(array.type):
        return array
    import pyarrow.compute as pc

    text = array.cast(pa.large_string())  # as the writer would do with bytes and the like
    formula = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(formula).as_py():
        return text
    formula = pc.and_not(formula, pc.match_substring_regex(text, _SIGNED_NUMBER))
    return pc.if_else(formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)


WRITERS = {".csv": _csv, ".parquet": _parquet}
