"""Writes the predictions of `scoring.py` as CSV or Parquet, for the command `predict`.

Text from the data is made harmless on the way: no cell runs as a formula in a spreadsheet, and no control code
reaches a terminal.
"""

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
from streamgd.model.scoring import Scored, predictions, score_source
from streamgd.options.settings import Settings

RowCounts = Counter[str]
"""How many rows were `bad`, had an `unseen` level, or had a number `beyond` its curve."""
_FORMULA = r"(?s)^(\s*[=@+-]|[\t\r])."  # how text starts that a spreadsheet would run
_SIGNED_NUMBER = r"^ *[+-][.,]?\d[\d., ]*([eE][+-]?\d+)?%? *$"  # it starts so too, but is harmless


def write(
    fitted: Fitted, slices: Iterable[Scored], path: Path | None, source: Source, threads: int | None
) -> RowCounts:
    """Write to a file that appears only when complete, or as CSV to standard output. Return the counts of odd rows."""
    suffix = path.suffix.lower() if path and path.suffix else ".csv"
    counts = Counter[str]()
    check_choice("The suffix of --output", suffix, WRITERS)
    # A pipe's answers must not wait for its next rows, as they would among threads.
    threads = (threads or allowed_cores()) if source.repeatable else 1
    with replacing(path) if path else _standard_output() as file:
        if not _write_tables(_count_and_tabulate(fitted, slices, counts), suffix, file, threads):
            raise DataError(f"{source.name} has no rows.")
    return counts


def write_parts(fitted: Fitted, source: Source, given: Settings, keep: Sequence[str], folder: Path | None) -> RowCounts:
    """Predict on a cluster, into a Parquet file for each shard, and return the counts of odd rows.

    The folder appears only when complete. Workers send their files to the driver, so only it needs the folder.
    """
    if folder is None:
        raise UsageError("On a cluster, predict writes a folder of Parquet files. Name it with --output.")
    counts, arguments = Counter[str](), (fitted.without_solver(), source, given, keep)
    with connect(given, source) as workers, replacing_folder(folder, "part-*.parquet") as draft:
        results = workers.results(_predict_shard, [[shard] for shard in workers.shards], arguments, Supervisor())
        for number, (data, more) in enumerate(results):
            counts.update(more)
            if data:
                (draft / f"part-{number:06}.parquet").write_bytes(data)
        if not any(draft.iterdir()):
            raise DataError(f"{source.name} has no rows.")
    return counts


def _predict_shard(
    shards: list[Shard], fitted: Fitted, source: Source, given: Settings, keep: Sequence[str]
) -> tuple[bytes, RowCounts]:
    """Return a shard's predictions as the bytes of a Parquet file, empty without rows, and its counts."""
    file, counts = io.BytesIO(), Counter[str]()
    slices = score_source(fitted, source, given, keep, shards[0])
    _write_tables(_count_and_tabulate(fitted, slices, counts), ".parquet", file, threads=1)
    return file.getvalue(), counts


def _count_and_tabulate(fitted: Fitted, slices: Iterable[Scored], counts: RowCounts) -> Iterator[pa.Table]:
    """Yield a table of the kept columns and the predictions for each slice, and add its odd rows to `counts`."""
    for scored in slices:
        bad = 0 if scored.used is None else int((~scored.used).sum())
        counts.update(bad=bad, unseen=scored.unseen, beyond=scored.beyond)
        kept = dict(zip(scored.kept.schema.names, scored.kept.columns, strict=True)) if scored.kept is not None else {}
        own = predictions(fitted, scored)
        if clash := kept.keys() & own.keys():
            raise UsageError(f"Cannot keep {min(clash)!r}: the predictions have a column of that name.")
        if len(scored.margins):
            yield pa.table({name: _with_writable_type(array) for name, array in (kept | own).items()})


def _write_tables(tables: Iterator[pa.Table], suffix: str, file: BinaryIO, threads: int) -> bool:
    """Write the tables in the format of a suffix, and return whether there was any."""
    if (first := next(tables, None)) is None:
        return False
    try:
        WRITERS[suffix](first, tables, file, threads)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
        raise DataError(f"A column in --keep cannot be written to a {suffix} file: {error}") from None
    return True


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    """Yield standard output for bytes, and flush it at the end."""
    with writing("to standard output"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


def _with_writable_type(array: pa.Array) -> pa.Array:
    """Return a column in a type that stays the same from block to block: no dictionary, and text for nulls alone."""
    if array.type == pa.null():  # this file lacks a kept column, but the next may have it
        return array.cast(pa.string())
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _write_parquet(first: pa.Table, rest: Iterator[pa.Table], file: BinaryIO, _threads: int) -> None:
    """Write each table as a row group, with the types of the first."""
    import pyarrow.parquet as pq

    texts = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    compression = dict.fromkeys(texts, "snappy")  # predictions have too many digits to gain from it
    with pq.ParquetWriter(
        file, first.schema, use_dictionary=texts, compression=compression, write_page_checksum=True
    ) as writer:
        for table in chain([first], rest):
            writer.write_table(table if table.schema == first.schema else table.cast(first.schema))


def _write_csv(first: pa.Table, rest: Iterator[pa.Table], file: BinaryIO, threads: int) -> None:
    """Write a header and all rows, which threads format a slice at a time."""
    names = _escape_formulas(from_strings(first.schema.names)).to_pylist()
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(names)
    rows = max(1, MOST_CELLS // len(names))
    tables = (table[some] for table in chain([first], rest) for some in even_slices(len(table), rows))
    lines = map_ahead(_csv_lines, tables, threads, background=False) if threads > 1 else map(_csv_lines, tables)
    for block in chain([header.getvalue().encode()], lines):
        file.write(_for_a_terminal(block) if file.isatty() else block)
        file.flush()


def _for_a_terminal(block: bytes | pa.Buffer) -> bytes:
    """Return CSV lines with their control codes written as escapes."""
    return "\n".join(map(printable, bytes(block).decode().split("\n"))).encode()


def _csv_lines(table: pa.Table) -> pa.Buffer:
    """Return a table's rows as CSV, without a header."""
    import pyarrow.csv

    columns = [_escape_formulas(column) for column in table.columns]
    if len(columns) == 1 and columns[0].null_count:  # an empty line would be no row to a reader, so write ""
        columns = [columns[0].cast(pa.string()).fill_null(from_strings([""])[0])]
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, table.schema.names), sink, pyarrow.csv.WriteOptions(include_header=False))
    return sink.getvalue()


def _escape_formulas(array: pa.Array) -> pa.Array:
    """Return a column with an apostrophe before any text that a spreadsheet would take for a formula."""
    if pa.types.is_primitive(array.type) or pa.types.is_decimal(array.type):
        return array
    import pyarrow.compute as pc

    text = array.cast(pa.large_string())  # as the writer would do with bytes and the like
    formula = pc.match_substring_regex(text, _FORMULA)
    if not pc.any(formula).as_py():
        return text
    formula = pc.and_not(formula, pc.match_substring_regex(text, _SIGNED_NUMBER))
    return pc.if_else(formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)


WRITERS = {".csv": _write_csv, ".parquet": _write_parquet}
