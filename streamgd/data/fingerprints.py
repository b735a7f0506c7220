"""Telling whether files are still the same, without reading them again."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from streamgd.data.storage import File, reading

DIGESTED_FILES = 32
PIECES = 4
PIECE_BYTES = 1 << 14


class Entry(NamedTuple):
    name: str
    size: int
    modified: int | None
    partition: str
    digest: str | None


def take(files: Sequence[File]) -> list[list[object]]:
    digested = {(len(files) - 1) * step // (DIGESTED_FILES - 1) for step in range(DIGESTED_FILES)}
    return [
        list(
            Entry(
                file.relative,
                file.size or 0,
                file.modified,
                _partition(file),
                digest(file, PIECE_BYTES) if index in digested else None,
            )
        )
        for index, file in enumerate(files)
    ]


def _partition(file: File) -> str:
    return "/".join(folder for folder in file.relative.split("/")[:-1] if "=" in folder)


def digest(file: File, piece_bytes: int, size: int | None = None) -> str:
    """Of a few pieces from the start of a file to its end, or to its first `size` bytes."""
    size = size or file.size or 0
    last = max(0, size - piece_bytes)
    found = hashlib.sha256()
    with reading(file.name), file.open() as stream:
        for offset in sorted({last * step // (PIECES - 1) for step in range(PIECES)}):
            stream.seek(offset)
            found.update(stream.read(min(piece_bytes, size)))
    return found.hexdigest()[:32]


def changes(earlier: Sequence[Sequence[object]], now: Sequence[Sequence[object]], trust_times: bool) -> str | None:
    before, after = [Entry._make(entry) for entry in earlier], [Entry._make(entry) for entry in now]
    renamed = _changed_names([entry.name for entry in before], [entry.name for entry in after])
    if renamed and (trust_times or len(before) != len(after)):
        return renamed
    for old, new in zip(before, after, strict=True):
        if old.size != new.size:
            return f"{new.name} changed in size from {old.size:,} to {new.size:,} bytes"
        if old.partition != new.partition:
            return f"{old.name} moved to another partition, {new.name}"
        if old.digest != new.digest or (trust_times and old.modified != new.modified):
            return f"{new.name} was modified"
    return None


def _changed_names(before: list[str], after: list[str]) -> str | None:
    if before == after:
        return None
    removed, added = sorted(set(before) - set(after)), sorted(set(after) - set(before))
    if removed and added:
        return f"{removed[0]} was replaced by {added[0]}"
    if removed or added:
        return f"{removed[0]} was removed" if removed else f"{added[0]} was added"
    return "the files come in another order" if len(before) == len(after) else "the number of files changed"
