"""The delimiter, header and decimal mark of a text, from its first lines and the names known to be in it."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import itemgetter

from streamgd.core.errors import DataError
from streamgd.core.schema import name_key
from streamgd.data.files.file import TextStream
from streamgd.data.formats.csv.quoting import Quoting, guess_style, revealed_text
from streamgd.data.formats.text.records import LIMIT, LINE_BREAK, MAX_RECORD_BYTES, Records, count_lines, split_fields
from streamgd.data.names import MAX_COLUMNS, check_width
from streamgd.data.options import ReadOptions
from streamgd.values import arrow, numbers

DELIMITERS = ",;\t|"
HEAD_BYTES = 1 << 16
HEAD_RECORDS = 200
NUMBER = re.compile(r"[-+]?[\d.,]*\d")


@dataclass(frozen=True)
class CsvDialect:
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
    """The header can be told from a row, if it comes again."""
    quoting: Quoting
    options: ReadOptions
    decimal: str | None = None
    """None if the first lines leave it open."""


Rows = list[list[str]]


def find_dialect(name: str, text: TextStream, options: ReadOptions, expected: Sequence[str]) -> tuple[CsvDialect, int]:
    """Return the dialect that explains the first lines best, and the number of lines before the first row."""
    head, whole = _head(name, text)
    skipped = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    delimiters = options.delimiter or _candidates(head)
    if stated := re.match(rb'"?sep=([^\w\r\n"\x80-\xff])"?[,;\t]*(?:\r\n?|\n)', head[skipped:], re.IGNORECASE):
        delimiters, skipped = options.delimiter or stated[1].decode(), skipped + stated.end()
    known = {name_key(column) for column in expected}
    readings = (_read_as(name, head[skipped:], whole, delimiter, known, options) for delimiter in delimiters)
    best = max(filter(None, readings), key=itemgetter(0), default=None)
    if best is None:
        cause = "is empty: it has no header and no rows" if whole else "has no header in its first lines"
        raise DataError(f"{name} {cause}.")
    _, dialect, rows = best
    _check_is_text(name, dialect.header, head)
    dialect = replace(dialect, start=skipped + dialect.start, decimal=options.decimal or _decimal(dialect, rows, head))
    return dialect, count_lines(head[: dialect.start])


def _candidates(head: bytes) -> str:
    """A single column may have decimal commas, so a header without a comma is also read as if by semicolons."""
    first_line = LINE_BREAK.split(head, 1)[0]
    always = "," if b"," in first_line else ",;"
    marks = "".join(mark for mark in DELIMITERS if mark in always or mark.encode() in head)
    return marks if any(mark.encode() in first_line for mark in marks) else marks + " "


def _head(name: str, text: TextStream) -> tuple[bytes, bool]:
    """At least a few whole lines, and whether they are all."""
    head, size = b"", HEAD_BYTES
    while True:
        head += text.read(size - len(head))
        end = max(head.rfind(b"\n"), head.rfind(b"\r", 0, -1)) + 1
        if text.paused():  # a header and a row must do
            if count_lines(head.lstrip()) > 1:
                return head[:end], False
            continue
        if len(head) < size:
            return head, True
        if end and (size > MAX_RECORD_BYTES or count_lines(head) > 8):
            return head[:end], False
        if size > MAX_RECORD_BYTES:
            raise DataError(f"{name}, line 1 is longer than {LIMIT}. Is it a CSV file?")
        size = min(4 * size, MAX_RECORD_BYTES + 2)


def _read_as(
    name: str, head: bytes, whole: bool, delimiter: str, known: set[str], options: ReadOptions
) -> tuple[tuple[float, ...], CsvDialect, Rows] | None:
    """Return how well a delimiter explains the first lines, the dialect that it gives, and the rows."""
    check_width(name, LINE_BREAK.split(head, 1)[0].count(delimiter.encode()) + 1)
    quoting = Quoting(options.quotes or guess_style(head, whole, delimiter), stated=bool(options.quotes))
    records = Records(quoting.standardised(head), delimiter)
    cut_short = not whole and records.quotes.inside_after[-1:].any()
    rows, indices = [], []
    bounds = records.bounds[: min(len(records) - cut_short, HEAD_RECORDS) + 1].tolist()
    for index, (start, end) in enumerate(pairwise(bounds)):
        if end - start >= MAX_COLUMNS and records.widths[index] > MAX_COLUMNS:
            break
        fields = split_fields(records.data[start:end].decode(errors="surrogateescape").rstrip("\r\n"), delimiter)
        if any(fields):
            rows.append(fields)
            indices.append(index)
    if not rows:
        return None
    index, matched = _header(rows, known)
    header = rows[index]
    body = [row for row in rows[index + 1 :] if row != header]
    quoted = all(records[below].startswith(b'"') for below in indices[index : index + 2])
    names = ["", *header] if _has_row_names(header, body, quoted) else header
    width = _width(names, body)
    agreement = sum(len(row) == width for row in body) / len(body) if body else 1.0
    is_table = len(names) > 1 and agreement >= 0.5
    if delimiter == " " and not options.delimiter and not (is_table and (matched or quoted)):
        return None  # spaces are in all text
    score = (matched, is_table, agreement, len(header))
    start = int(records.bounds[indices[index] + 1])
    columns = _columns(names[:width], body)
    return (
        score,
        CsvDialect(delimiter, columns, width, start, header, _is_distinct(header, body), quoting, options),
        body,
    )


def _has_row_names(header: list[str], rows: Rows, quoted: bool) -> bool:
    """Return whether each row starts with a name of its own that has no field in the header, as R writes it."""
    longer = [row for row in rows if len(row) == len(header) + 1]
    if len(longer) <= 0.9 * len(rows) or not any(row[-1] for row in longer) or not header[0]:
        return False
    names = [row[0] for row in longer]
    if quoted and all(name.isdigit() for name in names) and names[0] == "1":
        return True  # R numbers the rows of each file from 1
    # Without quotes, the further field could be the decimals of 1,5, or a last column without a name.
    plain = len(header) > 1 and len(rows) > 2 and not any(re.fullmatch(r"-?\d+\.\d+", name) for name in names)
    return (quoted or plain) and all(names) and len(set(names)) == len(names)


def _header(rows: Rows, known: set[str]) -> tuple[int, int]:
    """The first row with most of the known names, or else the first that is as full as the rows below."""
    usual = Counter(len(row) for row in reversed(rows[len(rows) // 2 :])).most_common(1)[0][0]
    fullest = usual - min(row.count("") for row in rows if len(row) == usual)
    best, best_score, table_began = 0, (0, False), False
    for index, row in enumerate(rows):
        if table_began and any(map(NUMBER.fullmatch, row)):
            continue  # a row of data, in which a known name would be a value
        full = sum(map(bool, row[1:])) + 1 > fullest / 2
        score = (len(known.intersection(map(name_key, row))), full)
        if score > best_score:
            best, best_score = index, score
        if best_score == (len(known), True):
            break
        table_began |= full and len(row) == usual and not any(map(NUMBER.fullmatch, row))
    return best, best_score[0]


def _is_distinct(header: list[str], rows: Rows) -> bool:
    """Return whether the header has several names, one of which is neither a number nor a value in the rows."""
    names = {name for name in header if name and not NUMBER.fullmatch(name)}
    in_order = sorted(header)
    rows_with_names = (row for row in rows if not names.isdisjoint(row) and sorted(row) != in_order)
    return len(header) > 1 and bool(names.difference(*rows_with_names))


def _width(header: list[str], rows: Rows) -> int:
    """The header's, unless only it or only the rows end with delimiters."""
    if not rows:
        return len(header)
    usual = Counter(map(len, rows)).most_common(1)[0][0]
    spare = header[usual:] + [field for row in rows if len(row) == usual for field in row[len(header) :]]
    return len(header) if any(spare) else usual


def _columns(names: list[str], rows: Rows) -> list[tuple[str, int]]:
    """A column without a name is named as pandas does, and left out if it is also empty."""
    return [
        (revealed_text(name) or f"Unnamed: {position}", position)
        for position, name in enumerate(names)
        if name or any(position < len(row) and row[position] for row in rows)
    ]


def _decimal(dialect: CsvDialect, rows: Rows, head: bytes) -> str | None:
    """Return the mark that the values show, or else the model's usual one.

    Failing both it is a point, unless the file may come from where it is a comma.
    """
    usual = dialect.options.usual_decimal(dialect.delimiter if dialect.width > 1 else None)
    may_have_commas = dialect.delimiter != "," or b'"' in head
    if dialect.delimiter != ";" and usual != "," and not (may_have_commas and "," in "".join(map("".join, rows))):
        return "."
    fields = [field for row in rows for field in row]
    commas = [field for field in fields if "," in field]
    points = [field for field in fields if "." in field and "," not in field]
    if dialect.delimiter == ",":
        # Here a decimal comma is rare, and "1,2" may be a list.
        by_commas, by_points = (numbers.decimal_mark(arrow.strings(values)) for values in (commas, points))
        return "." if by_points == "." else by_commas or usual or "."
    mark = numbers.decimal_mark(arrow.strings(commas + points))
    doubtful = dialect.delimiter == ";" or numbers.ambiguous(arrow.strings(commas)).any()
    return mark or usual or (None if doubtful else ".")


def _check_is_text(name: str, header: list[str], head: bytes) -> None:
    if re.search("[\0\udc80-\udcff]", "".join(header)) or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError(
            f"{name} is neither Parquet nor UTF-8 text. If it is text, name its encoding with --encoding, "
            "such as --encoding cp1252 or --encoding utf-16."
        )
