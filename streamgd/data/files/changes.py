"""Files beside their records: those of a checkpoint before a resume, and those of a model before a warm start."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from streamgd.data.files.file import StoredFile, for_each, partition_keys, reading
from streamgd.data.files.record import PIECE_BYTES, FileRecord

PIECES = 4

Again = Literal["none", "changed", "all"]
"""Which of the files that are not new are to be learned all the same."""


class Verdicts(NamedTuple):
    learned: list[StoredFile]
    changed: list[StoredFile]
    new: list[StoredFile]
    removed: list[str]
    """The names of learned files that their Delta table no longer has."""
    records: list[FileRecord]
    """What to remember once the new files have been learned."""


def _digest(file: StoredFile, piece_bytes: int = PIECE_BYTES) -> str:
    """Return a digest of a few pieces from the start of a file to its end. A short file is digested whole."""
    if piece_bytes not in file.digests:
        last = max(0, (file.size or 0) - piece_bytes)
        found = hashlib.sha256()
        with reading(file.name), file.open() as stream:
            for offset in sorted({last * step // (PIECES - 1) for step in range(PIECES)}):
                stream.seek(offset)
                found.update(stream.read(piece_bytes))
        file.digests[piece_bytes] = found.hexdigest()[:32]
    return file.digests[piece_bytes]


def for_checkpoint(file: StoredFile, piece_bytes: int = PIECE_BYTES) -> FileRecord:
    """Return a file's record with its place below the folder that the user named, so that the folder may move."""
    digest = _digest(file, piece_bytes)
    return FileRecord(file.relative, partition_keys(file.relative), file.size, file.modified, digest, piece_bytes)


def first_change(files: Sequence[StoredFile], stored: Iterable[Sequence[Any]], trust_times: bool) -> str | None:
    """Return a clause that says how these files differ from those of a checkpoint, or None."""
    records = [FileRecord(*fields) for fields in stored]
    renamed = _changed_names([record.place for record in records], [file.relative for file in files])
    if renamed and (trust_times or len(records) != len(files)):
        return renamed
    current = list(for_each(lambda file: for_checkpoint(file, records[0].piece_bytes), files))
    for old, now in zip(records, current, strict=True):
        if old.partition != now.partition:
            return f"{old.place} moved to another partition, {now.place}"
        if change := old.change(now, trust_times):
            return change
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


def compare(files: Sequence[StoredFile], stored: Iterable[Sequence[Any]], again: Again) -> Verdicts:
    """Sort files by a model's records. They are compared only with those, so two equal new files are both new."""
    records = [FileRecord(*fields) for fields in stored]
    verdicts = Verdicts([], [], [], [], [])
    rewritten: set[str] = set()
    for table in dict.fromkeys(file.table for file in files if file.table):
        learned = {record.place for record in records if record.place.startswith(table.prefix)}
        if again == "none" and (removed := learned - table.places):
            verdicts.removed.extend(sorted(map(table.name_of, removed)))
            rewritten |= table.before_last_removal(table.places - learned)
    ledger = _Ledger(records, rewritten)
    seen = []
    for file, (verdict, record) in zip(files, for_each(ledger.judge, files), strict=True):
        if again in ("all", verdict):
            verdict = "new"
        getattr(verdicts, verdict).append(file)
        if record and verdict != "changed":
            seen.append(record)
    return verdicts._replace(records=ledger.updated(seen))


class _Ledger:
    def __init__(self, records: list[FileRecord], rewritten: set[str]) -> None:
        self._records = records
        self._rewritten = rewritten
        self._index: dict[str | None, list[FileRecord]] = defaultdict(list)
        for record in records:
            for key in (record.place, record.digest):
                self._index[key].append(record)

    def judge(self, file: StoredFile) -> tuple[str, FileRecord | None]:
        """Return "learned", "changed" or "new", and the record to keep. An untouched file is not opened."""
        if file.size is None:
            return "new", None
        now = FileRecord(file.place(), partition_keys(file.path) | file.keys, file.size, file.modified)
        here = self._find(now.place, now.partition)
        for record in here:
            if not record.change(now):
                return "learned", record
        now = now._replace(digest=_digest(file))
        if any(not record.change(now, trust_times=False) for record in self._find(now.digest, now.partition)):
            return "learned", now
        return "changed" if here or now.place in self._rewritten else "new", now

    def _find(self, key: str | None, partition: dict[str, str | None]) -> list[FileRecord]:
        """Return the records with this place or digest, but for those of other partitions."""
        return [
            record
            for record in self._index.get(key, ())
            if all(partition.get(name, value) == value for name, value in record.partition.items())
        ]

    def updated(self, seen: list[FileRecord]) -> list[FileRecord]:
        """A file is remembered where it was learned and where it was last seen, however often it moves."""
        latest = {_identity(record) for record in seen}
        first = {_identity(record): record for record in reversed(self._records)}
        kept = [old for old in self._records if _identity(old) not in latest or first[_identity(old)] is old]
        return list({(record.place, _identity(record)): record for record in [*kept, *seen]}.values())


def _identity(record: FileRecord) -> tuple[object, ...]:
    return record.digest, record.size, *record.partition.items()
