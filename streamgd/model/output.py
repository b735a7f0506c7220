"""Writing predictions as CSV or Parquet."""

import csv
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from streamgd.arrays import from_strings
from streamgd.errors import DataError, UsageError, check_choice
from streamgd.files import replacing, writing
from streamgd.messages import printable
from streamgd.model.fit import Fit
from streamgd.model.scoring import Scored, predictions
from streamgd.threads import ahead, allowed_cores

_FORMULA = r"(?s)^(\s*[=@+-]|[\t\r])."  # how text starts that a spreadsheet would run
_SIGNED_NUMBER = r"^ *[+-][.,]?\d[\d., ]*([eE][+-]?\d+)?%? *$"


def write(fit: Fit, parts: Iterable[Scored], path: Path | None, source: str, threads: int | None) -> tuple[int, int]:
    """Write to a file that appears only when complete, or to stdout.

    Returns how many rows were bad, and how many had an unseen level.
    """
    suffix, bad, unseen = path.suffix.lower() if path and path.suffix else ".csv", 0, 0
    check_choice("The suffix of --output", suffix, (".csv", ".parquet"))

    def tables() -> Iterator[pa.Table]:
        nonlocal bad, unseen
        for part in parts:
            bad, unseen = bad + sum(part.draft.skipped.values()), unseen + part.unseen
            kept = dict(zip(part.kept.schema.names, part.kept.columns, strict=True)) if part.kept is not None else {}
            own = predictions(fit, part)
            if clash := kept.keys() & own.keys():
                raise UsageError(f"Cannot keep {min(clash)!r}: the predictions have a column of that name.")
            if len(own["prediction"]):
                yield pa.table({name: _plain(array) for name, array in (kept | own).items()})

    with replacing(path) if path else _standard_output() as file:
        rest = tables()
        if (first := next(rest, None)) is None:
            raise DataError(f"{source} has no rows.")
        try:
            WRITERS[suffix](first, rest, file, threads or allowed_cores())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise DataError(f"A column in --keep cannot be written to a {suffix} file: {error}") from None
    return bad, unseen


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    with writing("to standard output"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


def _plain(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _parquet(first: pa.Table, rest: Iterator[pa.Table], file: BinaryIO, _threads: int) -> None:
    import pyarrow.parquet as pq

    texts = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(file, first.schema, use_dictionary=texts, write_page_checksum=True) as writer:
        for table in chain([first], rest):
            writer.write_table(table if table.schema == first.schema else table.cast(first.schema))


def _csv(first: pa.Table, rest: Iterator[pa.Table], file: BinaryIO, threads: int) -> None:
    names = _inert(from_strings(first.schema.names)).to_pylist()
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(names)
    blocks = chain([header.getvalue().encode()], ahead(_lines, chain([first], rest), threads, background=False))
    file.writelines(map(_for_a_terminal, blocks) if file.isatty() else blocks)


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
