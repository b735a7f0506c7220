"""Which rows a sample reads: all of small data, runs from all over large data, and the start of a stream.

A *run* is a chunk that has been read for the sample. The choice depends on the data alone, so that every job on the
same data has the same sample. `sampling.py` turns the runs into columns and tables.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from streamgd.core.threads import allowed_cores, map_ahead
from streamgd.data.chunk import Chunk, RawTable, Wanted
from streamgd.data.headers import Headers
from streamgd.data.sizes import SAMPLE_CHUNK_ROWS
from streamgd.data.source_files import SourceFiles

PROBES = 8
"""The places at which large data is read: enough to show a drift, though each costs a seek."""
WHOLE_BYTES, WHOLE_FILES = 16 << 20, 256
"""Data up to this size is its own sample, since it takes no longer to read than the probes do."""
HEAD_ROWS = PROBES * SAMPLE_CHUNK_ROWS
"""About the most rows in a sample that is not all the data."""
_SEARCH_BYTES, _SEARCH_FILES = 256 << 20, 1_000  # where a search gives up, so that a job starts within seconds
_STREAM_SEARCH_BYTES = 32 << 20  # less of a stream, since all that is read must be kept in memory
_MAX_EXTRA_FILES = 64  # so many files may join a sample, for the columns that only they have

T = TypeVar("T")


class Run(NamedTuple):
    """A chunk with its rows."""

    chunk: Chunk
    raw: RawTable

    @classmethod
    def read(cls, chunk: Chunk) -> "Run":
        return cls(chunk, chunk.read())


class SampledRuns(NamedTuple):
    """The runs of a sample, and how well they stand for the data."""

    runs: list[Run]
    complete: bool = False
    """Whether they are all the data."""
    spread: bool = False
    """Whether they come from all over it."""


class Prober:
    """Reads runs of a source's files, on so many `threads`, or else on all cores."""

    def __init__(self, files: SourceFiles, headers: Headers, threads: int | None) -> None:
        self._files, self._headers, self._threads = files, headers, threads

    def read_sample(self, wanted: Wanted) -> SampledRuns:
        """Read all the data if it is small, or else runs from all over it, or failing that its start."""
        sizes, head = self._files.sizes, None
        if sizes is None or (sum(sizes) <= WHOLE_BYTES and len(sizes) <= WHOLE_FILES):
            head, complete = self._first_chunks(wanted, WHOLE_BYTES)
            if complete:
                return SampledRuns(list(self._map(Run.read, head)), complete=True, spread=True)
        chunks = list(self._spread_chunks(wanted))
        if len(chunks) > 1:
            # The last goes first, since it may have far to skip.
            runs = list(self._map(Run.read, chunks[::-1]))[::-1]
            return SampledRuns(runs, spread=len(chunks) >= PROBES // 2)
        runs, rows = [], 0
        for chunk in head or self._first_chunks(wanted, WHOLE_BYTES // 2)[0]:
            if rows >= HEAD_ROWS:
                break
            runs.append(Run.read(chunk))
            rows += runs[-1].raw.rows
        return SampledRuns(runs)

    def search(self, wanted: Wanted) -> Iterator[Run]:
        """Yield ever more of the data, up to a limit, for a question that the sample may leave open."""
        bytes_left = _STREAM_SEARCH_BYTES if self._files.sizes is None else _SEARCH_BYTES
        for chunk in chain(self._spread_chunks(wanted), self._files.chunks(wanted)):
            yield Run.read(chunk)
            cost_of_opening = _SEARCH_BYTES // _SEARCH_FILES if chunk.start.offset == 0 else 0
            bytes_left -= max(chunk.size(), cost_of_opening)
            if bytes_left <= 0 or chunk.paused:
                return

    def _map(self, function: Callable[[Chunk], T], chunks: Iterable[Chunk]) -> Iterator[T]:
        """Yield the result for each chunk, from several threads unless reading ahead could wait for a stream."""
        if not self._files.sizes:
            return map(function, chunks)
        return map_ahead(function, chunks, self._threads or allowed_cores(), background=False)

    def _first_chunks(self, wanted: Wanted, bytes_left: int) -> tuple[list[Chunk], bool]:
        """Return the chunks that hold about so many bytes at the start of the data, and whether they are all of it."""
        head: list[Chunk] = []
        for chunk, size in self._map(lambda chunk: (chunk, chunk.size()), self._files.chunks(wanted)):
            if bytes_left < 0 or chunk.start.file >= WHOLE_FILES:
                return head, False
            head.append(chunk)
            bytes_left -= size
            file_goes_on = chunk.end.file == chunk.start.file
            if chunk.paused or (bytes_left < 0 and file_goes_on):
                return head, False
        return head, True

    def _spread_chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        """Yield chunks at even distances from the first row to the last, then some for the columns that these lack."""
        if not self._files.sizes:
            return
        starts, seen = self._files.starts, set()
        for step in range(PROBES):
            position = starts[-1] * step / (PROBES - 1)
            index = min(bisect_right(starts, position), len(starts) - 1) - 1
            share = (position - starts[index]) / max(1, starts[index + 1] - starts[index])
            chunk = self._files[index].sample_chunk(wanted, index, share)
            if chunk and chunk.start not in seen:
                seen.add(chunk.start)
                yield chunk
        if self._headers.count > 1:
            yield from islice(self._chunks_for_rare_columns(wanted, {start.file for start in seen}), _MAX_EXTRA_FILES)

    def _chunks_for_rare_columns(self, wanted: Wanted, visited: set[int]) -> Iterator[Chunk]:
        """For each column that only some files have, yield a chunk of one of them, unless one has been `visited`."""
        for name in wanted:
            holders = self._headers.files_with(name)
            if visited.isdisjoint(holders):
                chunks = (self._files[index].sample_chunk(wanted, index, 0) for index in holders)
                if chunk := next(filter(None, chunks), None):
                    visited = visited | {chunk.start.file}
                    yield chunk
