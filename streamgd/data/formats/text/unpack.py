"""The text of a file as UTF-8 bytes, whatever it is compressed with or was encoded in.

The compression is told by the first bytes, not by the name. All readers of text open their file through `TextFile`.
"""

import bz2
import codecs
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from streamgd.core.errors import DataError
from streamgd.data.files.errors import reading
from streamgd.data.files.file import MAGIC_BYTES, StoredFile, TextStream

_CODECS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d(1AY&SY|\x17rE8P)": "bz2",
    rb"\x28\xb5\x2f\xfd|.\x2a\x4d\x18": "zstd",
    rb"\x04\x22\x4d\x18": "lz4",
    rb"\xfd7zXZ": "xz",
    rb"PK\x03\x04": "zip",
}
"""The kinds of compression, by a pattern for the first bytes."""
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "bz2": bz2.BZ2Decompressor,
    "xz": partial(lzma.LZMADecompressor, lzma.FORMAT_XZ),
}
"""Arrow has no xz, and fails on an empty bzip2 stream that others follow."""
SKIP_BYTES = 4 << 20
"""Text that is read only to get past it is read so many bytes at a time."""


class _ConcatenatedStreams(io.RawIOBase):
    """Compressed streams in a row, as one file. `lzma.open` and `bz2.open` take a damaged later one for the end."""

    def __init__(self, stored: Any, new_decompressor: Callable[[], Any]) -> None:
        self._stored, self._new_decompressor = stored, new_decompressor
        self._decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unpacked = b""
        while not unpacked:
            data = b""
            if self._decompressor.eof:
                data = self._decompressor.unused_data or self._stored.read(1 << 16)
                if not data:
                    return 0
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input:
                data = self._stored.read(1 << 16)
                if not data:
                    raise EOFError("it ends in the middle of a compressed stream")
            unpacked = self._decompressor.decompress(data, min(len(buffer), 1 << 18))
        buffer[: len(unpacked)] = unpacked
        return len(unpacked)


class TextFile:
    """A stored file as text. A read from a slow pipe waits for about `patience` seconds at most."""

    def __init__(self, file: StoredFile, encoding: str | None, patience: float) -> None:
        self.file, self.patience = file, patience
        start = file.peek(MAGIC_BYTES)
        self.codec = next((codec for magic, codec in _CODECS.items() if re.match(magic, start)), None)
        self.encoding = None if codecs.lookup(encoding or "utf-8").name.startswith("utf-8") else encoding
        """None stands for UTF-8, which needs no converting."""
        self.seekable = file.size is not None and not self.codec and not self.encoding
        """An offset in the text is one in the file, and can be reached at once."""

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[TextStream]:
        """Open the text at `offset`. A file that cannot seek is read up to there."""
        with reading(self.file.name), ExitStack() as stack:
            if not (self.codec or self.encoding) and (followed := self.file.follow(offset, self.patience)):
                yield followed
                return
            if self.codec == "zip":
                self.file.allow_seeking()
            stored = stream = stack.enter_context(self.file.open())
            position, size = stored.tell, self.file.size
            if self.codec == "zip":
                # zipfile reads far ahead, so the place in the archive says little.
                stream, size = self._open_only_member(stored)
                position = stack.enter_context(stream).tell
            elif self.codec in _DECOMPRESSORS:
                stream = io.BufferedReader(_ConcatenatedStreams(stored, _DECOMPRESSORS[self.codec]))
            elif self.codec:
                stream = stack.enter_context(pa.input_stream(stored, self.codec))
            if self.encoding:
                stream = pa.transcoding_input_stream(pa.input_stream(stream), self.encoding, "utf-8")
            if self.seekable:
                stream.seek(offset)
            else:
                for done in range(0, offset, SKIP_BYTES):
                    stream.read(min(SKIP_BYTES, offset - done))
            yield TextStream(stream.read, lambda: position() / size if size else 0.0)

    def _open_only_member(self, stored: Any) -> tuple[Any, int]:
        """Return the one file in a zip archive, opened, and its size."""
        archive = zipfile.ZipFile(stored)
        names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|(^|/)\.", name)]
        if "[Content_Types].xml" in names or "mimetype" in names:
            raise DataError(f"{self.file.name} is a spreadsheet or document. Save the table as CSV or Parquet.")
        if len(names) != 1:
            raise DataError(f"{self.file.name} holds {len(names)} files, not one. Unpack it, and name the folder.")
        try:
            return archive.open(names[0]), archive.getinfo(names[0]).file_size
        except RuntimeError as error:  # it needs a password, or a method that Python lacks
            raise DataError(f"{self.file.name} cannot be opened: {error}. Unpack it first.") from None
