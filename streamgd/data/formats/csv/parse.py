"""A chunk of delimited records as columns.

pyarrow parses most chunks at once. One that it refuses, or that may hold blank rows, the header again or a row of
totals, is first sorted record by record, so that bad rows can be named and skipped. `CsvReader` calls `parse`.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamgd.core.arrays import Array
from streamgd.core.messages import short_repr
from streamgd.data.chunk import RawTable, Wanted
from streamgd.data.formats.csv import quoting, repeated_header
from streamgd.data.formats.csv.dialect import CsvDialect
from streamgd.data.formats.text.cutting import ChunkBytes
from streamgd.data.formats.text.records import QUOTE, SPACE, Records, count_lines, split_fields
from streamgd.values import arrow, text
from streamgd.values.stored import Fault, StoredColumn

_NO_MARK = "\x01"  # as the decimal mark, this lets pyarrow read whole numbers only
_TOTAL = re.compile(r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal|合計|合计|итого) ?:?")
_FLOAT = re.compile(r"(?i)[-+]?(?:[\d.,]+(?:e[-+]?\d+)?|inf|infinity|nan)")
_TOTALS_BYTES = 1 << 16  # this much of the last row is enough to find its label and a value
_CACHED_BYTES = 1 << 19  # pyarrow parses in steps of this size, which fit the processor's cache
_COLUMN_BYTES = 1 << 12  # a step takes at least this much of each column, since each has a cost in each step
_MISSING_UNLIKE_NUMBERS = [word for word in text.MISSING if not word.startswith(("-", "."))]
"""The spellings of a missing value that pyarrow can rule out by a number's first character."""


def parse(chunk: ChunkBytes, dialect: CsvDialect, wanted: Wanted) -> RawTable:
    """Return the wanted columns, with one row for each record that is neither blank nor the header."""
    has_totals = chunk.has_last_row and _ends_with_totals(chunk, dialect)
    if not has_totals:
        with suppress(pa.ArrowInvalid):
            if raw := _parse_at_once(chunk, dialect, wanted):
                return raw
    return _parse_by_record(chunk, dialect, wanted, has_totals)


def are_rows(records: Records, dialect: CsvDialect) -> Array:
    """Return which records are rows of the table, and neither blank nor the header."""
    return np.asarray(records.are_rows(dialect.width) & ~repeated_header.find(records, dialect))


def _parse_at_once(chunk: ChunkBytes, dialect: CsvDialect, wanted: Wanted) -> RawTable | None:
    """Return the chunk as pyarrow reads it, or None if some record may be no row. Raises ArrowInvalid at a bad row."""
    data, delimiter = chunk.data, dialect.delimiter
    quoted = b'"' in data
    table = _read_quickly(data, dialect, wanted, quoted)
    if quoted and (_count_all_lines(data) != len(table) or not quoting.are_paired(data, delimiter)):
        dialect.quoting.check(data, delimiter, dialect.width)
    arrays = [arrow.as_array(column) for column in table.columns]
    if (dialect.width == 1 and _may_have_blank_lines(arrays[0])) or _may_have_header(data, dialect, wanted):
        return None
    return RawTable(_as_columns(arrays, chunk, dialect, wanted), len(table))


def _parse_by_record(chunk: ChunkBytes, dialect: CsvDialect, wanted: Wanted, has_totals: bool) -> RawTable:
    """Return the rows of any chunk, with faults for those of the wrong width, and for the last if it `has_totals`."""
    dialect.quoting.check(chunk.data, dialect.delimiter, dialect.width)
    records = Records(chunk.data, dialect.delimiter)
    is_row = are_rows(records, dialect)
    rows = np.flatnonzero(is_row)
    fits = records.widths == dialect.width
    arrays = _read_tolerantly(records.select(is_row & fits), dialect, wanted)
    faults = []
    if has_totals:
        faults.append(Fault(rows == np.flatnonzero(records.are_filled(dialect.width))[-1], _explain_totals))
    if not fits[rows].all():
        faults.append(Fault(~fits[rows], partial(_explain_width, records, rows, dialect.width)))
        arrays = [arrow.scatter(array, fits[rows]) for array in arrays]
    faults = [fault for fault in faults if fault.rows.any()]
    return RawTable(_as_columns(arrays, chunk, dialect, wanted), len(rows), faults)


def _as_columns(
    arrays: list[pa.Array], chunk: ChunkBytes, dialect: CsvDialect, wanted: Wanted
) -> dict[str, StoredColumn]:
    """Return the parsed arrays under their names, with their masked quotes put back."""
    if chunk.masked:
        arrays = list(map(quoting.unmask, arrays))
    return {
        name: StoredColumn(array, written=True, decimal=dialect.decimal, delimiter=dialect.delimiter)
        for name, array in zip(wanted, arrays, strict=False)
    }


def _read_quickly(data: bytes, dialect: CsvDialect, wanted: Wanted, quoted: bool) -> pa.Table:
    """Return the typed columns, by two shortcuts that each save a tenth of the time.

    Text is parsed in steps that fit the cache, and at first on the guess that no missing value starts like a number.
    """
    # Between its own steps, pyarrow may drop half of a quoted line break.
    step = None if quoted else max(_CACHED_BYTES, _COLUMN_BYTES * dialect.width)
    try:
        return _read(data, dialect, wanted, typed=True, missing=_MISSING_UNLIKE_NUMBERS, step=step)
    except pa.ArrowInvalid:
        return _read(data, dialect, wanted, typed=True)


def _read_tolerantly(data: bytes, dialect: CsvDialect, wanted: Wanted) -> list[pa.Array]:
    """Return the columns of records of the right width, as bytes if some value does not have its column's type."""
    try:
        table = _read(data, dialect, wanted, typed=True)
    except pa.ArrowInvalid:
        table = _read(data, dialect, wanted, typed=False)
    return [arrow.as_array(column) for column in table.columns]


def _read(
    data: bytes,
    dialect: CsvDialect,
    wanted: Wanted,
    typed: bool,
    missing: Sequence[str] = text.MISSING,
    step: int | None = None,
) -> pa.Table:
    """Have pyarrow parse the wanted columns, `step` bytes at a time: as floats and strings if `typed`, or as bytes."""
    number_type, text_type = (pa.float64(), pa.string()) if typed else (pa.binary(), pa.binary())
    positions = dict(dialect.columns)
    types = {str(positions[name]): number_type if kind == "number" else text_type for name, kind in wanted.items()}
    if not types:  # asked for no column, pyarrow would read them all
        types = {"0": text_type}
    return pyarrow.csv.read_csv(
        pa.BufferReader(_without_padding(data, dialect.delimiter) or b"\n"),
        pyarrow.csv.ReadOptions(
            column_names=list(map(str, range(dialect.width))), use_threads=False, block_size=step or len(data) + 1
        ),
        pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=[*missing, *dialect.options.missing],
            decimal_point=dialect.decimal or _NO_MARK,
        ),
    )


def _without_padding(data: bytes, delimiter: str) -> bytes:
    """Return the text without spaces before opening quotes, which pyarrow would take for part of the value."""
    if b'"' not in data or b" " not in data or delimiter == " ":
        return data
    codes = np.frombuffer(data, np.uint8)
    if not ((codes[:-1] == SPACE) & (codes[1:] == QUOTE)).any() or quoting.are_paired(data, delimiter):
        return data
    return re.sub(rb'(?<![^%s\r\n]) *+("(?:[^"]++|"")*+")' % re.escape(delimiter.encode()), rb"\1", data)


def _count_all_lines(data: bytes) -> int:
    """Return the number of lines, where a last one without a line break counts too."""
    return count_lines(data) + (not data.endswith((b"\r", b"\n")))


def _may_have_header(data: bytes, dialect: CsvDialect, wanted: Wanted) -> bool:
    """Return whether the header may come again in a text that pyarrow has read.

    pyarrow would have refused a name among numbers, which mostly saves the search.
    """
    for name, kind in wanted.items():
        is_value = name in text.MISSING or name in dialect.options.missing or _FLOAT.fullmatch(name)
        if kind == "number" and not is_value and name in dialect.header:
            return False
    return repeated_header.may_occur(data, dialect)


def _may_have_blank_lines(column: pa.Array) -> bool:
    """Return whether a table's only column has an empty value, since pyarrow takes a line of spaces for a row."""
    if column.type == pa.float64():
        return bool(column.null_count)
    return not np.diff(arrow.offsets(text.trim(column))).all()


def _ends_with_totals(chunk: ChunkBytes, dialect: CsvDialect) -> bool:
    """Return whether the last row starts with a word such as Total, which neither an earlier row nor the model has."""
    body = chunk.data.rstrip(b' \t\r\n"' + dialect.delimiter.encode())
    start = max(body.rfind(b"\n"), body.rfind(b"\r")) + 1
    fields = split_fields(chunk.data[start : start + _TOTALS_BYTES].decode(errors="replace"), dialect.delimiter)
    filled = [field for field in fields if field]
    is_only_row = start == 0 and chunk.offset == 0
    if len(filled) < 2 or not _TOTAL.fullmatch(filled[0]) or is_only_row:
        return False
    label, has_level = filled[0], dialect.options.has_level
    if label.encode() in body[:start] or (has_level and has_level(label)):
        return False
    return start in Records(chunk.data, dialect.delimiter).bounds  # or else the line is inside a quoted value


def _explain_totals(row: int) -> str:
    return "this looks like a row of totals. Remove it, or pass `--on-bad-rows skip`."


def _explain_width(records: Records, rows: Array, width: int, row: int) -> str:
    """Return the message for a row without `width` fields. `rows` has the number of each row's record."""
    record = quoting.unmask_text(records[rows[row]].rstrip(b"\r\n").decode(errors="replace"))
    options = "--delimiter and --quotes" if '"' in record else "--delimiter"
    return (
        f"the row {short_repr(record)} does not have {width} fields like the header, but {records.widths[rows[row]]}. "
        f"Correct it, check {options}, or pass `--on-bad-rows skip`."
    )
