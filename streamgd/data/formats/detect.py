"""The file formats, told apart by their first bytes, or by how the text starts once it is unpacked.

`open_reader` gives each file of a source its reader. Text that is in no other format is taken to be delimited. Readers
are named as "module:class" and imported only when needed, so that a job on other files starts sooner.
"""

import codecs
import re
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import cast

from streamgd.core.errors import DataError
from streamgd.data.files.file import StoredFile
from streamgd.data.formats.csv.reader import CsvReader
from streamgd.data.formats.jsonl.detect import detect_json_lines
from streamgd.data.formats.sparse.detect import detect_sparse_text
from streamgd.data.formats.text.unpack import TextFile
from streamgd.data.options import ReadOptions
from streamgd.data.reader import Reader

FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    b"PAR1": "streamgd.data.formats.parquet:ParquetReader",
    (b"ARROW1", b"\xff\xff\xff\xff", b"FEA1"): "streamgd.data.formats.ipc:IpcReader",
}
"""The readers of the binary formats, by the bytes with which their files start."""
_HEAD_BYTES = 1 << 12  # this much of a text holds enough lines to tell its format
_ORC = re.compile(rb"ORC.{0,200}?[\0-\x08]", re.DOTALL)
"""A header may start with the same letters as an ORC file, but has no control characters."""


def open_reader(file: StoredFile, options: ReadOptions, expected: Sequence[str]) -> Reader:
    """Return a reader for the file, in the format that it shows. `expected` are columns that it should have."""
    start = file.peek(8)
    if not start:
        raise DataError(f"{file.name} is empty: it has no header and no rows.")
    for magic, reader in FORMATS.items():
        if start.startswith(magic):
            return cast(Reader, resolve_name(reader)(file, options, expected))
    return _open_text(TextFile(file, options.encoding, options.patience), options, expected)


def _open_text(text_file: TextFile, options: ReadOptions, expected: Sequence[str]) -> Reader:
    """Return the reader of the text format that the first lines show."""
    name = text_file.file.name
    with text_file.open() as text:
        start = text.read(_HEAD_BYTES)
        while text.paused() and b"\n" not in start.lstrip():
            start += text.read(_HEAD_BYTES - len(start))
    head = start.removeprefix(codecs.BOM_UTF8)
    if _ORC.match(head):
        raise DataError(f"{name} is an ORC file, which cannot be read. Convert it to Parquet.")
    if not options.delimiter:
        lines = head.lstrip()
        if reader := detect_json_lines(lines, name) or detect_sparse_text(lines, name, expected):
            return cast(Reader, resolve_name(reader)(text_file, len(start) - len(head), options, expected))
    return CsvReader(text_file, options, expected)
