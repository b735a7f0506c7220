"""A chunk of records as columns: pyarrow reads it at once, and only what it refuses gets a closer look."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamgd.core.arrays import Array
from streamgd.core.messages import shown
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.csv import headers, quoting
from streamgd.data.formats.csv.dialect import CsvDialect
from streamgd.data.formats.text.records import QUOTE, SPACE, ChunkBytes, Records, count_lines, split_fields
from streamgd.values import arrow, text
from streamgd.values.stored import Fault, StoredColumn

NO_MARK = "\x01"
"""As the decimal mark, this lets pyarrow read whole numbers only."""
TOTAL = re.compile(r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal|合計|合计|итого) ?:?")
FLOAT = re.compile(r"(?i)[-+]?(?:[\d.,]+(?:e[-+]?\d+)?|inf|infinity|nan)")
TAIL_BYTES = 1 << 16
CACHED_BYTES = 1 << 19
COLUMN_BYTES = 1 << 12
"""Each of pyarrow's steps has a cost for each column, so it should take about this much of one."""
UNLIKE_NUMBERS = [word for word in text.MISSING if not word.startswith(("-", "."))]
"""The spellings of a missing value that pyarrow can rule out by a number's first character."""


def parse(chunk: ChunkBytes, dialect: CsvDialect, wanted: Wanted) -> RawTable:
    """One row for each record that is neither blank nor the header."""
    data, delimiter = chunk.data, dialect.delimiter
    quoted = b'"' in data
    totals = chunk.closing and _ends_with_totals(chunk, dialect)
    with suppress(pa.ArrowInvalid):
        table = _read_quickly(data, dialect, wanted, quoted)
        if quoted and (_lines(data) != len(table) or not quoting.are_paired(data, delimiter)):
            dialect.quoting.check(data, delimiter, dialect.width)
        arrays = [arrow.as_array(column) for column in table.columns]
        blank = dialect.width == 1 and _may_have_blank_lines(arrays[0])
        if not totals and not blank and not _may_have_header(data, dialect, wanted):
            return _raw(chunk, arrays, len(table), [], dialect, wanted)

    dialect.quoting.check(data, delimiter, dialect.width)
    records = Records(data, delimiter)
    chosen = rows_among(records, dialect)
    rows = np.flatnonzero(chosen)
    fits = records.widths == dialect.width
    arrays = _read_tolerantly(records.only(chosen & fits), dialect, wanted)
    faults = []
    if totals:
        faults.append(Fault(rows == np.flatnonzero(records.filled(dialect.width))[-1], _explain_totals))
    if not fits[rows].all():
        faults.append(Fault(~fits[rows], partial(_explain_width, records, rows, dialect.width)))
        arrays = [arrow.scatter(array, fits[rows]) for array in arrays]
    return _raw(chunk, arrays, len(rows), [fault for fault in faults if fault.rows.any()], dialect, wanted)


def rows_among(records: Records, dialect: CsvDialect) -> Array:
    return np.asarray(records.rows(dialect.width) & ~headers.repeated(records, dialect))


def _raw(
    chunk: ChunkBytes, arrays: list[pa.Array], rows: int, faults: list[Fault], dialect: CsvDialect, wanted: Wanted
) -> RawTable:
    if chunk.respelt:
        arrays = list(map(quoting.revealed, arrays))
    cells = (
        StoredColumn(array, written=True, decimal=dialect.decimal, delimiter=dialect.delimiter) for array in arrays
    )
    return RawTable(dict(zip(wanted, cells, strict=False)), rows, faults)


def _may_have_header(data: bytes, dialect: CsvDialect, wanted: Wanted) -> bool:
    """Of a chunk that pyarrow has read. It would have refused a name among numbers, which saves the search."""
    for name, kind in wanted.items():
        is_value = name in text.MISSING or name in dialect.options.missing or FLOAT.fullmatch(name)
        if kind == "number" and not is_value and name in dialect.header:
            return False
    return headers.may_repeat(data, dialect)


def _read_quickly(data: bytes, dialect: CsvDialect, wanted: Wanted, quoted: bool) -> pa.Table:
    """Most text has no dash for a missing value, and is parsed in steps that fit the cache. Each saves a tenth."""
    # Between its own steps, pyarrow may drop half of a quoted line break.
    step = None if quoted else max(CACHED_BYTES, COLUMN_BYTES * dialect.width)
    try:
        return _read(data, dialect, wanted, True, UNLIKE_NUMBERS, step)
    except pa.ArrowInvalid:
        return _read(data, dialect, wanted, typed=True)


def _read(
    data: bytes,
    dialect: CsvDialect,
    wanted: Wanted,
    typed: bool,
    missing: Sequence[str] = text.MISSING,
    step: int | None = None,
) -> pa.Table:
    positions = dict(dialect.columns)
    types = {
        str(positions[name]): (pa.float64() if kind == "number" else pa.string()) if typed else pa.binary()
        for name, kind in wanted.items()
    } or {"0": pa.string() if typed else pa.binary()}  # asked for no column, pyarrow would read them all
    return pyarrow.csv.read_csv(
        pa.BufferReader(_unpadded(data, dialect.delimiter) or b"\n"),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(dialect.width))), use_threads=False, block_size=step or len(data) + 1
        ),
        pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=[*missing, *dialect.options.missing],
            decimal_point=dialect.decimal or NO_MARK,
        ),
    )


def _read_tolerantly(data: bytes, dialect: CsvDialect, wanted: Wanted) -> list[pa.Array]:
    """Records of the right width, as bytes if some value does not have its column's type."""
    try:
        table = _read(data, dialect, wanted, typed=True)
    except pa.ArrowInvalid:
        table = _read(data, dialect, wanted, typed=False)
    return [arrow.as_array(column) for column in table.columns]


def _unpadded(data: bytes, delimiter: str) -> bytes:
    """Without spaces before opening quotes, which pyarrow would take for part of the value."""
    if b'"' not in data or b" " not in data or delimiter == " ":
        return data
    codes = np.frombuffer(data, np.uint8)
    if not ((codes[:-1] == SPACE) & (codes[1:] == QUOTE)).any() or quoting.are_paired(data, delimiter):
        return data
    return re.sub(rb'(?<![^%s\r\n]) *+("(?:[^"]++|"")*+")' % re.escape(delimiter.encode()), rb"\1", data)


def _lines(data: bytes) -> int:
    return count_lines(data) + (not data.endswith((b"\r", b"\n")))


def _may_have_blank_lines(column: pa.Array) -> bool:
    """To pyarrow, a line of spaces is a row of a table that has one column."""
    if column.type == pa.float64():
        return bool(column.null_count)
    return not np.diff(arrow.offsets(text.trim(column))).all()


def _ends_with_totals(chunk: ChunkBytes, dialect: CsvDialect) -> bool:
    """Whether the last row starts with a word such as Total, which neither an earlier row nor the model has."""
    body = chunk.data.rstrip(b' \t\r\n"' + dialect.delimiter.encode())
    start = max(body.rfind(b"\n"), body.rfind(b"\r")) + 1
    fields = split_fields(chunk.data[start : start + TAIL_BYTES].decode(errors="replace"), dialect.delimiter)
    label, *others = [*filter(None, fields), ""]
    if not TOTAL.fullmatch(label) or not any(others) or not (start or chunk.offset):
        return False
    has_level = dialect.options.has_level
    is_level = label.encode() in body[:start] or (has_level and has_level(label))
    return not is_level and start in Records(chunk.data, dialect.delimiter).bounds


def _explain_totals(row: int) -> str:
    return "this looks like a row of totals. Remove it, or pass --on-bad-rows skip."


def _explain_width(records: Records, rows: Array, width: int, row: int) -> str:
    record = quoting.revealed_text(records[rows[row]].rstrip(b"\r\n").decode(errors="replace"))
    options = "--delimiter and --quotes" if '"' in record else "--delimiter"
    return (
        f"the row {shown(record)} does not have {width} fields like the header, but {records.widths[rows[row]]}. "
        f"Correct it, check {options}, or pass --on-bad-rows skip."
    )
