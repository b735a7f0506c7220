"""The file formats, told apart by their first bytes."""

from collections.abc import Sequence
from pkgutil import resolve_name

from streamgd.data.options import ReadOptions
from streamgd.data.reader import Reader
from streamgd.data.storage import File
from streamgd.errors import DataError

FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    b"PAR1": "streamgd.data.parquet:ParquetReader",
    (b"ARROW1", b"\xff\xff\xff\xff", b"FEA1"): "streamgd.data.ipc:IpcReader",
    b"": "streamgd.data.text:open_text",
}
"""The first reader whose magic bytes start the file is imported, and called as `open_reader` is."""


def open_reader(file: File, options: ReadOptions, expected: Sequence[str]) -> Reader:
    start = file.peek(8)
    if not start:
        raise DataError(f"{file.name} is empty: it has no header and no rows.")
    name = next(name for magic, name in FORMATS.items() if start.startswith(magic))
    reader: Reader = resolve_name(name)(file, options, expected)
    return reader
