"""The file formats, told apart by their first bytes, or by how the text starts once it is unpacked."""

import codecs
import re
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import cast

from streamgd.core.errors import DataError
from streamgd.data.files.file import StoredFile
from streamgd.data.formats.csv.reader import CsvReader
from streamgd.data.formats.sparse.detect import sparse_reader
from streamgd.data.formats.text.unpack import TextFile
from streamgd.data.options import ReadOptions
from streamgd.data.reader import Reader

FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    b"PAR1": "streamgd.data.formats.parquet:ParquetReader",
    (b"ARROW1", b"\xff\xff\xff\xff", b"FEA1"): "streamgd.data.formats.ipc:IpcReader",
}
HEAD_BYTES = 1 << 12
REMARKS = rb"(?:(?:# |//|```)[^\n\t]*+\n\s*+)*+"
"""Lines that are bad rows of JSON Lines, and no header."""
ORC = re.compile(rb"ORC.{0,200}?[\0-\x08]", re.DOTALL)
"""A header may start with the same letters, but has no control characters."""
JSON_LINES = re.compile(REMARKS + rb'\{[ \t]*(?:"(?:[^"\\\n]|\\.)*"[ \t]*:|\}[ \t\r]*\n)')
JSON_DOCUMENT = re.compile(rb'\[\s*(?:\{\s*["}]|\[\s*[-\d"].*?\]\s*,\s*\[|\]\s*\Z)|\{[ \t\r]*\n\s*"', re.DOTALL)


def open_reader(file: StoredFile, options: ReadOptions, expected: Sequence[str]) -> Reader:
    """Return the reader of a file's format. Its module is imported only now, so that other jobs start sooner."""
    start = file.peek(8)
    if not start:
        raise DataError(f"{file.name} is empty: it has no header and no rows.")
    for magic, name in FORMATS.items():
        if start.startswith(magic):
            return cast(Reader, resolve_name(name)(file, options, expected))
    packed = TextFile(file, options.encoding, options.patience)
    with packed.open() as text:
        marked = text.read(HEAD_BYTES)
        while text.paused() and b"\n" not in marked.lstrip():
            marked += text.read(HEAD_BYTES - len(marked))
    head = marked.removeprefix(codecs.BOM_UTF8)
    if ORC.match(head):
        raise DataError(f"{file.name} is an ORC file, which cannot be read. Convert it to Parquet.")
    if options.delimiter or (found := _line_format(head.lstrip(), file.name, expected)) is None:
        return CsvReader(packed, options, expected)
    return cast(Reader, resolve_name(found)(packed, len(marked) - len(head), options, expected))


def _line_format(head: bytes, name: str, expected: Sequence[str]) -> str | None:
    """Return the place of the reader for a text that starts so, or None if it is delimited."""
    if JSON_DOCUMENT.match(head):
        raise one_document(name)
    if JSON_LINES.match(head):
        return "streamgd.data.formats.jsonl.reader:JsonLinesReader"
    return sparse_reader(head.decode(errors="replace"), name, expected)


def one_document(name: str) -> DataError:
    return DataError(
        f"{name} is one JSON document, but only JSON Lines can be read: one object on each line. Convert an array "
        "with jq -c '.[]', or save from pandas with orient='records', lines=True."
    )
