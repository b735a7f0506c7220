"""Text formats, told apart by how the text starts once it is unpacked."""

import re
from collections.abc import Sequence
from pkgutil import resolve_name

from streamgd.data.csv.reader import CsvReader
from streamgd.data.csv.unpack import Packed
from streamgd.data.options import ReadOptions
from streamgd.data.reader import Reader
from streamgd.data.sparse.detect import sparse_reader
from streamgd.data.storage import File
from streamgd.errors import DataError

HEAD_BYTES = 1 << 12
REMARKS = rb"(?:(?:# |//|```)[^\n\t]*+\n\s*+)*+"
"""Lines that are bad rows of JSON Lines, and no header."""
ORC = re.compile(rb"ORC.{0,200}?[\0-\x08]", re.DOTALL)
"""A header may start with the same letters, but has no control characters."""
JSON_LINES = re.compile(REMARKS + rb'\{[ \t]*(?:"(?:[^"\\\n]|\\.)*"[ \t]*:|\}[ \t\r]*\n)')
JSON_DOCUMENT = re.compile(rb'\[\s*(?:\{\s*["}]|\[\s*[-\d"].*?\]\s*,\s*\[|\]\s*\Z)|\{[ \t\r]*\n\s*"', re.DOTALL)


def open_text(file: File, options: ReadOptions, expected: Sequence[str]) -> Reader:
    packed = Packed(file, options.encoding)
    with packed.open() as text:
        head = text.read(HEAD_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
    if ORC.match(head):
        raise DataError(f"{file.name} is an ORC file, which cannot be read. Convert it to Parquet.")
    if options.delimiter is None and JSON_DOCUMENT.match(head):
        raise one_document(file.name)
    if options.delimiter is None and JSON_LINES.match(head):
        from streamgd.data.jsonl.reader import JsonLinesReader

        return JsonLinesReader(file, options, expected)
    if options.delimiter is None and (name := sparse_reader(head.decode(errors="replace"), file.name, expected)):
        reader: Reader = resolve_name(name)(file, options, expected)
        return reader
    return CsvReader(file, options, expected)


def one_document(name: str) -> DataError:
    return DataError(
        f"{name} is one JSON document, but only JSON Lines can be read: one object on each line. Convert an array "
        "with jq -c '.[]', or save from pandas with orient='records', lines=True."
    )
