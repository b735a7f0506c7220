"""Which files a model has learned, so that a job that is run again learns no row twice."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from streamgd.data.fingerprints import digest
from streamgd.data.listing import partition_keys
from streamgd.data.storage import File, for_each

PIECE_BYTES = 1 << 18
"""A file of up to four pieces is digested whole."""
HEAD_SIZES = [1 << power for power in range(8, 17)]

Again = Literal["none", "changed", "all"]
"""Which of the files that are not new are to be learned all the same."""


class Record(NamedTuple):
    """A file as it was when it was learned. Models store these as lists, so new fields go last."""

    place: str
    partition: dict[str, str | None]
    size: int
    modified: int | None
    digest: str
    head: str
    """A digest of its first rows, by which it is found again when it has both moved and grown."""


class Verdicts(NamedTuple):
    learned: list[File]
    changed: list[File]
    new: list[File]
    removed: list[str]
    """The names of learned files that their Delta table no longer has."""
    records: list[Record]
    """What to remember once the new files have been learned."""


def compare(files: Sequence[File], stored: Iterable[Sequence[Any]], again: Again) -> Verdicts:
    """Files are compared only with the records, so two new files with equal contents are both new."""
    records = [Record(*fields) for fields in stored]
    verdicts = Verdicts([], [], [], [], [])
    rewritten: set[str] = set()
    for table in dict.fromkeys(file.table for file in files if file.table):
        learned = {record.place for record in records if record.place.startswith(table.prefix)}
        removed = learned - table.places()
        if again == "none":
            verdicts.removed.extend(sorted(map(table.name_of, removed)))
            rewritten |= table.made_from(removed)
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
    def __init__(self, records: list[Record], rewritten: set[str]) -> None:
        self._records = records
        self._rewritten = rewritten
        self._index: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            for key in (record.place, record.digest, record.head):
                self._index[key].append(record)

    def judge(self, file: File) -> tuple[str, Record | None]:
        if file.size is None:
            return "new", None
        place = file.table.place_of(file) if file.table else file.place()
        partition = partition_keys(file.path) | file.keys
        here = self._find(place, partition)
        for record in here:
            if record.size == file.size and record.modified == file.modified:
                return "learned", record
        heads = _heads(file)
        now = Record(place, partition, file.size, file.modified, digest(file, PIECE_BYTES), heads[-1] if heads else "")
        if any(record.size == file.size for record in self._find(now.digest, partition)):
            return "learned", now
        shorter = (record for head in heads for record in self._find(head, partition) if record.size < now.size)
        if (
            here
            or place in self._rewritten
            or any(digest(file, PIECE_BYTES, record.size) == record.digest for record in shorter)
        ):
            return "changed", now
        return "new", now

    def _find(self, key: str, partition: dict[str, str | None]) -> list[Record]:
        """The records with this place or digest, but for those of other partitions."""
        return [
            record
            for record in self._index.get(key, ())
            if all(partition.get(name, value) == value for name, value in record.partition.items())
        ]

    def updated(self, seen: list[Record]) -> list[Record]:
        """A file is remembered where it was learned and where it was last seen, however often it moves."""
        latest = {_identity(record) for record in seen}
        first = {_identity(record): record for record in reversed(self._records)}
        kept = [old for old in self._records if _identity(old) not in latest or first[_identity(old)] is old]
        return list({(record.place, _identity(record)): record for record in [*kept, *seen]}.values())


def _identity(record: Record) -> tuple[object, ...]:
    return record.digest, record.size, *record.partition.items()


def _heads(file: File) -> list[str]:
    """Digests of ever longer starts of a file. Every file of a folder starts with the header, so that is too short."""
    start = file.peek(HEAD_SIZES[-1])
    sizes = [size for size in HEAD_SIZES if size <= len(start) and start.count(b"\n", 0, size) > 2]
    return [hashlib.sha256(start[:size]).hexdigest()[:16] for size in sizes]
