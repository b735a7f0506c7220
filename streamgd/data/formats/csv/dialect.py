"""The delimiter, header and decimal mark of a text, from its first lines and the names known to be in it.

`find_dialect` reads those lines once with each likely delimiter, and takes the reading that fits best. It copes with
what real writers do: title lines above the header, R's row names, trailing delimiters and Excel's `sep=` line.
"""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from streamgd.core.errors import DataError
from streamgd.core.schema import name_key
from streamgd.data.files.file import TextStream
from streamgd.data.formats.csv.quoting import Quoting, guess_style, unmask_text
from streamgd.data.formats.text.cutting import MAX_RECORD_BYTES, RECORD_LIMIT
from streamgd.data.formats.text.records import LINE_BREAK, Records, count_lines, split_fields
from streamgd.data.names import MAX_COLUMNS, check_width
from streamgd.data.options import ReadOptions
from streamgd.values import arrow, numbers

_DELIMITERS = ",;\t|"
_HEAD_BYTES, _HEAD_RECORDS = 1 << 16, 200  # what is looked at, which Python must split once for each delimiter
_MIN_HEAD_LINES = 9  # even very long lines are read until some rows follow a title and the header
_NUMBER = re.compile(r"[-+]?[\d.,]*\d")
_EXCEL_SEP_LINE = re.compile(rb'"?sep=([^\w\r\n"\x80-\xff])"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)

_Rows = list[list[str]]
"""The fields of some records."""


@dataclass(frozen=True)
class CsvDialect:
    """All that is needed to parse any chunk of one file."""

    delimiter: str
    columns: list[tuple[str, int]]
    """Each name with the position of its field."""
    width: int
    """The fields in a row."""
    start: int
    """The bytes before the first row."""
    header: list[str]
    """The fields of the header, as they are written."""
    header_is_distinct: bool
    """Whether the header can be told from a row, if it comes again."""
    quoting: Quoting
    options: ReadOptions
    decimal: str | None = None
    """The decimal mark, or None if the first lines leave it open."""


class _DelimiterFit(NamedTuple):
    """The first lines as they read with one delimiter."""

    score: tuple[int, bool, float, int]
    """In order of weight: the expected names found, whether it is a table, the share of rows that fit, the fields."""
    dialect: CsvDialect
    rows: _Rows


def find_dialect(name: str, text: TextStream, options: ReadOptions, expected: Sequence[str]) -> tuple[CsvDialect, int]:
    """Return the dialect that explains the first lines best, and the number of lines before the first row."""
    head, whole = _read_head(name, text)
    skipped = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    delimiters = options.delimiter or _likely_delimiters(head)
    if stated := _EXCEL_SEP_LINE.match(head, skipped):
        delimiters = options.delimiter or stated[1].decode()
        skipped = stated.end()
    known = {name_key(column) for column in expected}
    fits = (_try_delimiter(name, head[skipped:], whole, delimiter, known, options) for delimiter in delimiters)
    best = max(filter(None, fits), key=lambda fit: fit.score, default=None)
    if best is None:
        cause = "is empty: it has no header and no rows" if whole else "has no header in its first lines"
        raise DataError(f"{name} {cause}.")
    _check_is_text(name, best.dialect.header, head)
    decimal = options.decimal or _guess_decimal(best.dialect, best.rows, head)
    dialect = replace(best.dialect, start=skipped + best.dialect.start, decimal=decimal)
    return dialect, count_lines(head[: dialect.start])


def _read_head(name: str, text: TextStream) -> tuple[bytes, bool]:
    """Return at least a few whole lines from the start of a text, and whether they are all of it."""
    head, size = b"", _HEAD_BYTES
    while True:
        head += text.read(size - len(head))
        end = max(head.rfind(b"\n"), head.rfind(b"\r", 0, -1)) + 1
        if text.paused():  # a header and a row must do
            if count_lines(head.lstrip()) > 1:
                return head[:end], False
            continue
        if len(head) < size:
            return head, True
        if end and (size > MAX_RECORD_BYTES or count_lines(head) >= _MIN_HEAD_LINES):
            return head[:end], False
        if size > MAX_RECORD_BYTES:
            raise DataError(f"{name}, line 1 is longer than {RECORD_LIMIT}. Is it a CSV file?")
        size = min(4 * size, MAX_RECORD_BYTES + 2)


def _likely_delimiters(head: bytes) -> str:
    """Return the delimiters to try: the comma, those that occur, and a space if the first line has none of them.

    A single column may have decimal commas, so a header without a comma is also read as if by semicolons.
    """
    first_line = LINE_BREAK.split(head, 1)[0]
    always = "," if b"," in first_line else ",;"
    marks = "".join(mark for mark in _DELIMITERS if mark in always or mark.encode() in head)
    return marks if any(mark.encode() in first_line for mark in marks) else marks + " "


def _try_delimiter(
    name: str, head: bytes, whole: bool, delimiter: str, known: set[str], options: ReadOptions
) -> _DelimiterFit | None:
    """Read the first lines with one delimiter, or return None if it cannot be right. `known` are name keys."""
    check_width(name, LINE_BREAK.split(head, 1)[0].count(delimiter.encode()) + 1)
    quoting = Quoting(options.quotes or guess_style(head, whole, delimiter), stated=bool(options.quotes))
    records = Records(quoting.mask(head), delimiter)
    rows, record_numbers = _split_records(records, whole)
    if not rows:
        return None
    index, matched = _find_header(rows, known)
    header = rows[index]
    body = [row for row in rows[index + 1 :] if row != header]
    quoted = all(records[number].startswith(b'"') for number in record_numbers[index : index + 2])
    names = ["", *header] if _has_row_names(header, body, quoted) else header
    width = _row_width(names, body)
    agreement = sum(len(row) == width for row in body) / len(body) if body else 1.0
    is_table = len(names) > 1 and agreement >= 0.5
    if delimiter == " " and not options.delimiter and not (is_table and (matched or quoted)):
        return None  # spaces are in all text
    start = int(records.bounds[record_numbers[index] + 1])
    columns = _name_columns(names[:width], body)
    dialect = CsvDialect(delimiter, columns, width, start, header, _is_distinct(header, body), quoting, options)
    return _DelimiterFit((matched, is_table, agreement, len(header)), dialect, body)


def _split_records(records: Records, whole: bool) -> tuple[_Rows, list[int]]:
    """Return the fields of the first records that are not blank, and the numbers of those records."""
    count = len(records)
    if not whole and records.quotes.inside_after[-1:].any():  # the last one is cut off inside quotes
        count -= 1
    rows, record_numbers = [], []
    for number, (start, end) in enumerate(pairwise(records.bounds[: min(count, _HEAD_RECORDS) + 1].tolist())):
        if end - start >= MAX_COLUMNS and records.widths[number] > MAX_COLUMNS:
            break
        record = records.data[start:end].decode(errors="surrogateescape").rstrip("\r\n")
        fields = split_fields(record, records.delimiter)
        if any(fields):
            rows.append(fields)
            record_numbers.append(number)
    return rows, record_numbers


def _find_header(rows: _Rows, known: set[str]) -> tuple[int, int]:
    """Return the index of the header, and how many of the `known` names it has.

    It is the first row with most of those names, or else the first that is over half as full as the rows below.
    """
    usual_width = Counter(len(row) for row in reversed(rows[len(rows) // 2 :])).most_common(1)[0][0]
    most_filled = usual_width - min(row.count("") for row in rows if len(row) == usual_width)
    best, best_score, table_began = 0, (0, False), False
    for index, row in enumerate(rows):
        has_number = any(map(_NUMBER.fullmatch, row))
        if table_began and has_number:
            continue  # a row of data, in which a known name would be a value
        is_full = sum(map(bool, row[1:])) + 1 > most_filled / 2  # the first field is empty above a row index
        score = (len(known.intersection(map(name_key, row))), is_full)
        if score > best_score:
            best, best_score = index, score
        if best_score == (len(known), True):
            break
        if is_full and len(row) == usual_width and not has_number:
            table_began = True
    return best, best_score[0]


def _has_row_names(header: list[str], rows: _Rows, quoted: bool) -> bool:
    """Return whether each row starts with a name of its own that has no field in the header, as R writes it.

    `quoted` tells whether the header and the first row start with a quote.
    """
    longer = [row for row in rows if len(row) == len(header) + 1]
    if len(longer) <= 0.9 * len(rows) or not any(row[-1] for row in longer) or not header[0]:
        return False
    names = [row[0] for row in longer]
    if quoted and all(name.isdigit() for name in names) and names[0] == "1":
        return True  # R numbers the rows of each file from 1
    # Without quotes, the further field could be the decimals of 1,5, or a last column without a name.
    plain = len(header) > 1 and len(rows) > 2 and not any(re.fullmatch(r"-?\d+\.\d+", name) for name in names)
    return (quoted or plain) and all(names) and len(set(names)) == len(names)


def _is_distinct(header: list[str], rows: _Rows) -> bool:
    """Return whether the header has several names, one of which is neither a number nor a value in the rows."""
    names = {name for name in header if name and not _NUMBER.fullmatch(name)}
    in_order = sorted(header)
    rows_with_names = (row for row in rows if not names.isdisjoint(row) and sorted(row) != in_order)
    return len(header) > 1 and bool(names.difference(*rows_with_names))


def _row_width(header: list[str], rows: _Rows) -> int:
    """Return the fields that a row should have: the header's, unless only it or only the rows end with delimiters."""
    if not rows:
        return len(header)
    usual = Counter(map(len, rows)).most_common(1)[0][0]
    spare = header[usual:] + [field for row in rows if len(row) == usual for field in row[len(header) :]]
    return len(header) if any(spare) else usual


def _name_columns(names: list[str], rows: _Rows) -> list[tuple[str, int]]:
    """Return each column's name and position. One without a name is named as pandas does, or left out if empty."""
    return [
        (unmask_text(name) or f"Unnamed: {position}", position)
        for position, name in enumerate(names)
        if name or any(position < len(row) and row[position] for row in rows)
    ]


def _guess_decimal(dialect: CsvDialect, rows: _Rows, head: bytes) -> str | None:
    """Return the decimal mark that the values show, or else the model's usual one.

    Failing both it is a point, or None if the file may come from where it is a comma.
    """
    usual = dialect.options.usual_decimal(dialect.delimiter if dialect.width > 1 else None)
    may_have_commas = dialect.delimiter != "," or b'"' in head
    has_commas = may_have_commas and "," in "".join(map("".join, rows))
    if dialect.delimiter != ";" and usual != "," and not has_commas:
        return "."
    fields = [field for row in rows for field in row]
    commas = [field for field in fields if "," in field]
    points = [field for field in fields if "." in field and "," not in field]
    if dialect.delimiter == ",":
        # Here a decimal comma is rare, and "1,2" may be a list.
        if numbers.decimal_mark(arrow.strings(points)) == ".":
            return "."
        return numbers.decimal_mark(arrow.strings(commas)) or usual or "."
    if mark := numbers.decimal_mark(arrow.strings(commas + points)) or usual:
        return mark
    is_doubtful = dialect.delimiter == ";" or numbers.ambiguous(arrow.strings(commas)).any()
    return None if is_doubtful else "."


def _check_is_text(name: str, header: list[str], head: bytes) -> None:
    """Raise DataError if the header has bytes that no UTF-8 text has, or the file starts as UTF-16 does."""
    if re.search("[\0\udc80-\udcff]", "".join(header)) or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError(
            f"{name} is neither Parquet nor UTF-8 text. If it is text, name its encoding with --encoding, "
            "such as `--encoding cp1252` or `--encoding utf-16`."
        )
