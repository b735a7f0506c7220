"""Files compared with what was recorded of them earlier.

Before a resume, `first_change` checks that the files are those of the checkpoint. Before a warm start, `compare` sorts
them into those that the model has learned, those that have changed since, and new ones. `Source` calls both.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from streamgd.data.files.errors import reading
from streamgd.data.files.file import StoredFile, map_files
from streamgd.data.files.partitions import Partition, partition_of
from streamgd.data.files.record import EXCERPT_BYTES, FileRecord

_EXCERPTS = 4  # the start, the end and two between. Stored digests depend on it

Again = Literal["none", "changed", "all"]
"""Which of the files that are not new are to be learned all the same."""
_Status = Literal["learned", "changed", "new"]


class SortedFiles(NamedTuple):
    """Some files, by how they relate to those that a model has learned."""

    learned: list[StoredFile]
    changed: list[StoredFile]
    new: list[StoredFile]
    removed: list[str]
    """The names of learned files that their Delta table no longer has."""
    records: list[FileRecord]
    """What to remember once the new files have been learned."""


def _digest(file: StoredFile, excerpt_bytes: int = EXCERPT_BYTES) -> str:
    """Return a hash of a few excerpts from the start of a file to its end. They cover all of a short file."""
    if excerpt_bytes not in file.digests:
        last = max(0, (file.size or 0) - excerpt_bytes)
        hashed = hashlib.sha256()
        with reading(file.name), file.open() as stream:
            for offset in sorted({last * step // (_EXCERPTS - 1) for step in range(_EXCERPTS)}):
                stream.seek(offset)
                hashed.update(stream.read(excerpt_bytes))
        file.digests[excerpt_bytes] = hashed.hexdigest()[:32]
    return file.digests[excerpt_bytes]


def checkpoint_record(file: StoredFile, excerpt_bytes: int = EXCERPT_BYTES) -> FileRecord:
    """Return a file's record with its path below the folder that the user named, so that the folder may move."""
    digest = _digest(file, excerpt_bytes)
    return FileRecord(file.relative, partition_of(file.relative), file.size, file.modified, digest, excerpt_bytes)


def first_change(files: Sequence[StoredFile], stored: Iterable[Sequence[Any]], trust_times: bool) -> str | None:
    """Return a clause that says how these files differ from a checkpoint's `stored` records, or None."""
    records = [FileRecord(*fields) for fields in stored]
    renamed = _change_of_names([record.address for record in records], [file.relative for file in files])
    if renamed and (trust_times or len(records) != len(files)):
        return renamed
    current = list(map_files(lambda file: checkpoint_record(file, records[0].excerpt_bytes), files))
    for old, now in zip(records, current, strict=True):
        if old.partition != now.partition:
            return f"{old.address} moved to another partition, {now.address}"
        if change := old.change(now, trust_times):
            return change
    return None


def _change_of_names(before: list[str], after: list[str]) -> str | None:
    """Return a clause that says how two lists of file names differ, or None."""
    if before == after:
        return None
    removed, added = sorted(set(before) - set(after)), sorted(set(after) - set(before))
    if removed and added:
        return f"{removed[0]} was replaced by {added[0]}"
    if removed:
        return f"{removed[0]} was removed"
    if added:
        return f"{added[0]} was added"
    return "the files come in another order" if len(before) == len(after) else "the number of files changed"


def compare(files: Sequence[StoredFile], stored: Iterable[Sequence[Any]], again: Again) -> SortedFiles:
    """Sort files by a model's `stored` records. They are compared only with those, so two equal new files are new."""
    records = [FileRecord(*fields) for fields in stored]
    removed, rewritten = _delta_removals(files, records) if again == "none" else ([], set())
    known = _LearnedFiles(records, rewritten)
    by_status: dict[_Status, list[StoredFile]] = defaultdict(list)
    seen = []
    for file, (status, record) in zip(files, map_files(known.classify, files), strict=True):
        if again in ("all", status):
            status = "new"
        by_status[status].append(file)
        if record and status != "changed":
            seen.append(record)
    return SortedFiles(by_status["learned"], by_status["changed"], by_status["new"], removed, _merge(records, seen))


def _delta_removals(files: Sequence[StoredFile], records: list[FileRecord]) -> tuple[list[str], set[str]]:
    """Return the names of learned files that Delta tables have removed, and the addresses where their rows may be."""
    names: list[str] = []
    rewritten: set[str] = set()
    for table in dict.fromkeys(file.table for file in files if file.table):
        learned = {record.address for record in records if record.address.startswith(table.prefix)}
        if removed := learned - table.addresses:
            names += sorted(map(table.name_of, removed))
            rewritten |= table.added_until_last_removal(table.addresses - learned)
    return names, rewritten


class _LearnedFiles:
    """A model's records, by address and by digest. `rewritten` are addresses that may hold rows of learned files."""

    def __init__(self, records: list[FileRecord], rewritten: set[str]) -> None:
        self._rewritten = rewritten
        self._index: dict[str | None, list[FileRecord]] = defaultdict(list)
        for record in records:
            for key in (record.address, record.digest):
                self._index[key].append(record)

    def classify(self, file: StoredFile) -> tuple[_Status, FileRecord | None]:
        """Return a file's status and the record to keep, which a pipe lacks. An untouched file is not opened."""
        if file.size is None:
            return "new", None
        now = FileRecord(file.address(), partition_of(file.path) | file.partition, file.size, file.modified)
        at_this_address = self._find(now.address, now.partition)
        for record in at_this_address:
            if not record.change(now):
                return "learned", record
        now = now._replace(digest=_digest(file))
        if any(not record.change(now, trust_times=False) for record in self._find(now.digest, now.partition)):
            return "learned", now
        if at_this_address or now.address in self._rewritten:
            return "changed", now
        return "new", now

    def _find(self, key: str | None, partition: Partition) -> list[FileRecord]:
        """Return the records with this address or digest, but for those of other partitions."""
        return [
            record
            for record in self._index.get(key, ())
            if all(partition.get(name, value) == value for name, value in record.partition.items())
        ]


def _merge(records: list[FileRecord], seen: list[FileRecord]) -> list[FileRecord]:
    """Return the old records with those just `seen`. A file that moves keeps only its first address and its latest."""
    latest = {_contents(record) for record in seen}
    first = {_contents(record): record for record in reversed(records)}
    kept = [old for old in records if _contents(old) not in latest or first[_contents(old)] is old]
    return list({(record.address, _contents(record)): record for record in [*kept, *seen]}.values())


def _contents(record: FileRecord) -> tuple[object, ...]:
    """Return a key that is equal for files with the same rows, wherever they are."""
    return record.digest, record.size, *record.partition.items()
