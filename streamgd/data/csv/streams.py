"""Compressed files of several streams, with zeros between or after them. Anything else there is damage.

Python's own files take damage at the start of a later xz or bzip2 stream for the end, and Arrow's refuse zeros.
"""

import bz2
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import pyarrow as pa

READ_BYTES, UNPACKED_BYTES = 1 << 16, 1 << 18
DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": partial(zlib.decompressobj, zlib.MAX_WBITS | 16),
    "bz2": bz2.BZ2Decompressor,
    "xz": partial(lzma.LZMADecompressor, lzma.FORMAT_XZ),
}
ZSTD_MAGIC, SKIPPABLE_MAGIC = b"\x28\xb5\x2f\xfd", b"\x2a\x4d\x18"


def decompressed(stored: IO[bytes], codec: str) -> Any:
    if codec in DECOMPRESSORS:
        return io.BufferedReader(_Joined(_unpack(stored, DECOMPRESSORS[codec])))
    source = io.BufferedReader(_Joined(_zstd_frames(stored))) if codec == "zstd" else stored
    return pa.CompressedInputStream(source, codec)


def _unpack(stored: IO[bytes], new_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    data = b""
    while data or (data := stored.read(READ_BYTES)):
        if not (data := data.lstrip(b"\0")):
            continue
        decompressor = new_decompressor()
        while True:
            unpacked = decompressor.decompress(data, UNPACKED_BYTES)
            yield unpacked
            if decompressor.eof:
                break
            data = getattr(decompressor, "unconsumed_tail", b"")  # zlib hands back what the others keep
            if len(unpacked) < UNPACKED_BYTES and not (data := stored.read(READ_BYTES)):
                raise EOFError("it ends in the middle of a compressed stream")
        data = decompressor.unused_data


def _zstd_frames(stored: IO[bytes]) -> Iterator[bytes]:
    """The frames that hold data, still compressed. Their layout is that of RFC 8878, section 3.1."""
    source = io.BufferedReader(_Joined(iter(partial(stored.read, READ_BYTES), b"")), READ_BYTES)

    def take(size: int) -> bytes:
        if len(data := source.read(size)) < size:
            raise EOFError("it ends in the middle of a compressed stream")
        return data

    while ahead := source.peek(1):
        if not ahead[0]:
            take(len(ahead) - len(ahead.lstrip(b"\0")))
        elif (magic := take(4)) == ZSTD_MAGIC:
            yield magic
            yield from _zstd_frame(take)
        elif magic[0] >> 4 == 5 and magic[1:] == SKIPPABLE_MAGIC:
            size = int.from_bytes(take(4), "little")
            for done in range(0, size, READ_BYTES):
                take(min(READ_BYTES, size - done))
        else:
            raise OSError("what follows a zstd frame is not another")


def _zstd_frame(take: Callable[[int], bytes]) -> Iterator[bytes]:
    (flags,) = take(1)
    single_segment = flags >> 5 & 1
    header_bytes = (not single_segment) + (0, 1, 2, 4)[flags & 3] + (single_segment, 2, 4, 8)[flags >> 6]
    yield bytes([flags]) + take(header_bytes)
    last = 0
    while not last:
        header = take(3)
        block = int.from_bytes(header, "little")
        last = block & 1
        repeats_one_byte = block >> 1 & 3 == 1
        yield header + take(1 if repeats_one_byte else block >> 3)
    yield take(4 if flags & 4 else 0)  # the checksum


class _Joined(io.RawIOBase):
    """Pieces of bytes as one file."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._rest or memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(piece))
        buffer[:size] = piece[:size]
        self._rest = piece[size:]
        return size
