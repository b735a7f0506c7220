"""A source: all the data of a job, as blocks that each start at a cursor.

`open_source` makes one. Training and scoring ask it for its columns, for a sample, and then for its blocks, from any
cursor on. It also tells whether its files are those of a checkpoint, and which of them a model has learned.
"""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from streamgd.core.errors import DataError, Interrupted
from streamgd.core.schema import Column, Sample
from streamgd.data.block import Block
from streamgd.data.chunk import START, Cursor
from streamgd.data.decoder import Decoder
from streamgd.data.files import changes
from streamgd.data.files.file import map_files
from streamgd.data.gathering import gather, min_block_size
from streamgd.data.headers import Headers, enclosing_map
from streamgd.data.options import ReadOptions
from streamgd.data.sampling import Sampler
from streamgd.data.sizes import rows_decoded_in
from streamgd.data.source_files import ListedFiles, SourceFiles


class Comparison(NamedTuple):
    """The names of a source's files, by how they relate to those that a model has learned."""

    learned: list[str]
    changed: list[str]
    new: list[str]
    unlearned: "Source | None"
    """The new files alone, or None if there is none. Streams and tables in memory are always new."""
    records: list[list[Any]]
    """What the model should remember once it has learned them. It is fit for JSON, and free of credentials."""


class Source:
    """The files or tables of a job, read as one table. If they were chosen from more, `all_headers` are of them all."""

    def __init__(self, name: str, files: SourceFiles, options: ReadOptions, all_headers: Headers | None = None) -> None:
        self.name = name
        """What messages call it. It never holds credentials."""
        self.repeatable = files.sizes is not None
        """It can be read again."""
        self.resumable = self.repeatable and bool(files.stored)
        """Another process can seek in it."""
        self.stored_bytes = sum(files.sizes or ())
        self.in_python = not files.stored
        """Its tables come from the caller's own code, which must run on the caller's thread."""
        self.paths = [path for file in files.stored if (path := file.local_path())]
        """The local files that are read."""
        self.by_block = False
        """Set to resume a checkpoint of format 2: long chunks stay whole, and rows are numbered within each chunk."""
        self._files = files
        self._options = options
        self._all_headers = all_headers
        self._used: dict[str, None] = {}
        """The columns that a sample or a read has asked for, in order. The notes speak only of those."""
        self._late: set[str] = set()

    @cached_property
    def _own_headers(self) -> Headers:
        """The headers of this source's files. The first use opens each of them."""
        return Headers(self.name, ((file.reader.name, file.header) for file in self._files.scan()))

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.name, self._files, self._own_headers, self._options)

    @property
    def headers(self) -> Headers:
        """What the files say of their columns, before any row is read."""
        return self._all_headers or self._own_headers

    @property
    def names(self) -> list[str]:
        """The names of the columns that any file has."""
        return self.headers.names

    @property
    def notes(self) -> list[str]:
        """Sentences for the user about the columns in use that some files lack."""
        names = self._used or [name for name in self.names if name not in self.headers.index_names]
        return self._own_headers.notes(names, "tables" if self.in_python else "files")

    @property
    def late_columns(self) -> list[str]:
        """The columns that have turned up while reading, and that no header or sample had shown."""
        known, maps = self.headers.known, self.headers.maps
        return sorted(name for name in self._late.copy() if name not in known and not enclosing_map(name, maps))

    @property
    def cheap(self) -> bool:
        """Whether reading it again costs little."""
        return self.repeatable and self._own_headers.cheap

    def resolve(self, name: str) -> str:
        """Return a column's name as the data has it. Raises DataError if it has no such column, or several."""
        return self.headers.known.resolve(name)

    def sample(self, names: Sequence[str], text: Collection[str] = ()) -> Sample:
        """Read some rows of these columns, and infer their kinds. Those in `text` are text whatever they hold."""
        listed = [name for name in names if name in self.headers.known or not self.headers.sparse]
        self._mark_used(listed)
        forced = set(map(self.resolve, text))
        return self._sampler.sample(names, {name for name in listed if self.resolve(name) in forced})

    def blocks(
        self,
        columns: Sequence[Column],
        start: Cursor = START,
        stop: Cursor | None = None,
        keep: Sequence[str] = (),
    ) -> Iterator[Block]:
        """Yield the blocks between two cursors, with the `keep` columns as they are stored. This uses up a stream."""
        if start != START and not self.repeatable:
            raise DataError(f"{self.name} can only be read from its start.")
        decoder = self._make_decoder(columns, keep)
        self._files.start_last_pass()
        # The rows of a stream must not wait for later ones, and a kept column may have another type in each file.
        enough = min_block_size(len(columns)) if self.repeatable and not keep else 0
        max_rows = sys.maxsize if self.by_block else rows_decoded_in(self._options.decoded_bytes, columns)
        for chunks in gather(self._files.chunks(decoder.wanted(), start, stop, max_rows), enough):
            yield Block(chunks, decoder, self._files.fraction_after(chunks[-1]), self.by_block, self._late)

    def is_too_early(self) -> bool:
        """Return whether the data begins with a slow pipe, whose lines are still too few to settle its columns."""
        self._own_headers  # noqa: B018  # the search for the columns is the first look at a pipe
        return any(file.has_few_lines for file in self._files.stored[:1])

    def first_block(self, columns: Sequence[Column]) -> Block:
        """Return what such a pipe has given so far, with no row skipped. `blocks` gives these rows again."""
        decoder = replace(self._make_decoder(columns, ()), skip=False)
        return Block([next(self._files.chunks(decoder.wanted()))], decoder, late_columns=self._late)

    def wait_for_more(self) -> "Source":
        """Wait for more of such a pipe, and return a source that looks at all its lines afresh."""
        assert isinstance(self._files, ListedFiles)
        self._files.stored[0].wait_for_more()
        return Source(self.name, self._files.subset(self._files.stored), self._options)

    def _make_decoder(self, columns: Sequence[Column], keep: Sequence[str]) -> Decoder:
        """Return the decoder for a read of these columns, and mark them as used."""
        needed = [column.name for column in columns if not (column.kind == "sparse" and self.headers.sparse)]
        self._mark_used([*needed, *keep])
        skip = self._options.on_bad_rows == "skip"
        return Decoder(self._sampler.with_date_orders(columns), self._options, skip, keep)

    def _mark_used(self, names: Sequence[str]) -> None:
        """Remember these columns for the notes. Some files may lack one, but one that no file has is an error."""
        for name in names:
            if name not in self.headers.known:
                self.resolve(name)  # raises, with a suggestion
        self._used |= dict.fromkeys(names)

    def shards(self, size: int) -> list[tuple[Cursor, Cursor | None]]:
        """Return ranges of about `size` stored bytes. Together they hold all rows, with the origins of one read."""
        self._own_headers  # noqa: B018  # scanned here once, not again by every worker
        starts, pending = [START], 0
        for index, stored in enumerate(self._files.sizes or []):
            if pending and pending + stored > size:
                starts.append(Cursor(index))
                pending = 0
            if stored > size:
                starts += self._files[index].reader.shard_starts(index, size)
            pending += stored
        return list(zip(starts, [*starts[1:], None], strict=True))

    def fingerprint(self) -> Any:
        """Return a record of each file for `describe_change`, fit for JSON, or None if a job cannot resume here."""
        if not self.resumable:
            return None
        return [list(record) for record in map_files(changes.checkpoint_record, self._files.stored)]

    def describe_change(self, fingerprint: Any, trust_times: bool = True) -> str | None:
        """Return a clause that says what has changed since the fingerprint was taken, or None.

        Without `trust_times`, files that were only touched, copied or moved count as the same.
        """
        if not self.resumable or fingerprint is None:
            return "data from a stream or from memory cannot be told to be the same"
        return changes.first_change(self._files.stored, fingerprint, trust_times)

    def compare(self, records: Iterable[Sequence[Any]] = (), again: changes.Again = "none") -> Comparison:
        """Sort the files by the records of an earlier comparison. With none, all are new.

        `again` counts the changed files, or all, as new. What they held before is still remembered.
        """
        found = changes.compare(self._files.stored, records, again)
        unlearned: Source | None = self
        if isinstance(self._files, ListedFiles) and len(found.new) < len(self._files.stored):
            chosen = self._files.subset(found.new)
            unlearned = Source(self.name, chosen, self._options, self.headers) if found.new else None
        return Comparison(
            learned=[file.name for file in found.learned],
            changed=[file.name for file in found.changed] + found.removed,
            new=[file.name for file in found.new],
            unlearned=unlearned,
            records=[list(record) for record in found.records],
        )

    def request_stop(self, signal: Interrupted) -> bool:
        """Ask a pipe that is being read to raise the signal after the rows it has taken. Return whether it will."""
        return any(file.request_stop(signal) for file in self._files.stored)

    def close(self) -> None:
        """Close the named pipes, and remove the temporary copies of pipes."""
        for file in self._files.stored:
            file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
