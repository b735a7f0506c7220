"""A source: all the data of a job, as blocks that each have an address."""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from streamgd.core.errors import DataError, Interrupted
from streamgd.core.schema import Column, Sample
from streamgd.data.block import Block, Decoder
from streamgd.data.chunk import START, Cursor
from streamgd.data.files import changes
from streamgd.data.files.changes import Again
from streamgd.data.files.file import map_files
from streamgd.data.gathering import gathered, worth_a_block
from streamgd.data.headers import Headers, enclosing
from streamgd.data.options import ReadOptions
from streamgd.data.sampling import Sampler
from streamgd.data.sizes import rows_decoded_in
from streamgd.data.source_files import ListedFiles, SourceFiles


class Comparison(NamedTuple):
    """A source's files, by their names, beside those that a model has learned."""

    learned: list[str]
    changed: list[str]
    new: list[str]
    unlearned: "Source | None"
    """The new files alone, or None if there is none. Streams and tables in memory are always new."""
    records: list[list[Any]]
    """What the model should remember once it has learned them. Fit for JSON, and free of credentials."""


class Source:
    def __init__(self, name: str, parts: SourceFiles, options: ReadOptions, whole: Headers | None = None) -> None:
        self.name = name
        """For messages. Never holds credentials."""
        self.repeatable = parts.sizes is not None
        """It can be read again."""
        self.resumable = self.repeatable and bool(parts.files)
        """Another process can seek in it."""
        self.stored_bytes = sum(parts.sizes or ())
        self.in_python = not parts.files
        """Its tables come from the caller's own code, which must run on the caller's thread."""
        self.paths = [path for file in parts.files if (path := file.local_path())]
        """The local files that are read."""
        self.by_block = False
        """Rows are cut into blocks and dealt to folds as by the release that began the job, which is being resumed."""
        self._parts = parts
        self._options = options
        self._whole = whole
        """If these files were chosen from more, the columns of them all."""
        self._used: dict[str, None] = {}
        self._late: set[str] = set()

    @cached_property
    def _scanned(self) -> Headers:
        return Headers(self.name, ((part.reader.name, part.header) for part in self._parts.scan()))

    @property
    def headers(self) -> Headers:
        """What the files say of their columns, before any row is read."""
        return self._whole or self._scanned

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.name, self._parts, self._scanned, self._options)

    @property
    def names(self) -> list[str]:
        """The columns that any file has."""
        return self.headers.names

    @property
    def notes(self) -> list[str]:
        """What the user should know about how the data was read."""
        names = self._used or [name for name in self.names if name not in self.headers.index_names]
        return self._scanned.notes(names, "tables" if self.in_python else "files")

    @property
    def overlooked(self) -> list[str]:
        """Columns that have turned up while reading, and that no sample had shown."""
        known, maps = self.headers.known, self.headers.maps
        return sorted(name for name in self._late.copy() if name not in known and not enclosing(name, maps))

    @property
    def cheap(self) -> bool:
        """Reading it again costs little."""
        return self.repeatable and self._scanned.cheap

    def resolve(self, name: str) -> str:
        """A column's name as the data has it."""
        return self.headers.known.resolve(name)

    def sample(self, names: Sequence[str], text: Collection[str] = ()) -> Sample:
        """Some rows of these columns, and their kinds. Those in `text` are text whatever they hold."""
        listed = [name for name in names if name in self.headers.known or not self.headers.sparse]
        self._use(listed)
        forced = set(map(self.resolve, text))
        return self._sampler.sample(names, {name for name in listed if self.resolve(name) in forced})

    def blocks(
        self,
        columns: Sequence[Column],
        start: Cursor = START,
        stop: Cursor | None = None,
        keep: Sequence[str] = (),
    ) -> Iterator[Block]:
        """The blocks between two cursors, with the `keep` columns beside them as they are stored."""
        if start != START and not self.repeatable:
            raise DataError(f"{self.name} can only be read from its start.")
        decoder = self._decoder(columns, keep)
        self._parts.start_last_pass()
        # The rows of a stream must not wait for later ones, and a kept column may have another type in each file.
        enough = worth_a_block(len(columns)) if self.repeatable and not keep else 0
        most = sys.maxsize if self.by_block else rows_decoded_in(4 * self._options.block_bytes, columns)
        for chunks in gathered(self._parts.chunks(decoder.wanted(), start, stop, most), enough):
            yield Block(chunks, decoder, self._parts.fraction(chunks[-1]), self.by_block)

    def is_too_early(self) -> bool:
        """Return whether the data begins with a slow pipe, whose lines are still too few to settle its columns."""
        self._scanned  # noqa: B018  # the search for the columns is the first look at a pipe
        return any(file.has_few_lines for file in self._parts.files[:1])

    def first_block(self, columns: Sequence[Column]) -> Block:
        """Return what such a pipe has given so far, with no row skipped. `blocks` gives these rows again."""
        decoder = replace(self._decoder(columns, ()), skip=False)
        return Block([next(self._parts.chunks(decoder.wanted()))], decoder)

    def wait_for_more(self) -> "Source":
        """Wait for more of such a pipe, and return a source that looks at all its lines afresh."""
        assert isinstance(self._parts, ListedFiles)
        self._parts.files[0].wait_for_more()
        return Source(self.name, self._parts.only(self._parts.files), self._options)

    def _decoder(self, columns: Sequence[Column], keep: Sequence[str]) -> Decoder:
        needed = [column.name for column in columns if not (column.kind == "sparse" and self.headers.sparse)]
        self._use([*needed, *keep])
        skip = self._options.on_bad_rows == "skip"
        return Decoder(self._sampler.dated(columns), self._options, skip, keep, self._late)

    def _use(self, names: Sequence[str]) -> None:
        """Some files may lack a column, but one that no file has is an error."""
        for name in names:
            if name not in self.headers.known:
                self.resolve(name)
        self._used |= dict.fromkeys(names)

    def shards(self, size: int) -> list[tuple[Cursor, Cursor | None]]:
        """Ranges of about `size` stored bytes, which together hold the rows of one read, with the same origins."""
        self._scanned  # noqa: B018  # scanned here once, not again by every worker
        starts, pending = [START], 0
        for index, stored in enumerate(self._parts.sizes or []):
            if pending and pending + stored > size:
                starts.append(Cursor(index))
                pending = 0
            if stored > size:
                starts += self._parts[index].reader.shard_starts(index, size)
            pending += stored
        return list(zip(starts, [*starts[1:], None], strict=True))

    def fingerprint(self) -> Any:
        """What `changes` needs in order to tell later whether this is the same data, fit for JSON."""
        return list(map(list, map_files(changes.checkpoint_record, self._parts.files))) if self.resumable else None

    def changes(self, fingerprint: Any, trust_times: bool = True) -> str | None:
        """A clause that says what has changed since the fingerprint was taken, or None.

        Without `trust_times`, files that were only touched, copied or moved count as the same.
        """
        if not self.resumable or fingerprint is None:
            return "data from a stream or from memory cannot be told to be the same"
        return changes.first_change(self._parts.files, fingerprint, trust_times)

    def compare(self, records: Iterable[Sequence[Any]] = (), again: Again = "none") -> Comparison:
        """Sort the files by the records of an earlier comparison. With none, all are new.

        `again` counts the changed files, or all, as new. What they held before is still remembered.
        """
        verdicts = changes.compare(self._parts.files, records, again)
        unlearned: Source | None = self
        if isinstance(self._parts, ListedFiles) and len(verdicts.new) < len(self._parts.files):
            chosen = self._parts.only(verdicts.new)
            unlearned = Source(self.name, chosen, self._options, self.headers) if verdicts.new else None
        return Comparison(
            learned=[file.name for file in verdicts.learned],
            changed=[file.name for file in verdicts.changed] + verdicts.removed,
            new=[file.name for file in verdicts.new],
            unlearned=unlearned,
            records=[list(record) for record in verdicts.records],
        )

    def stop(self, signal: Interrupted) -> bool:
        """Ask a pipe that is being read to raise the signal after the rows that it has taken. Says whether it will."""
        return any(file.request_stop(signal) for file in self._parts.files)

    def close(self) -> None:
        self._parts.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
