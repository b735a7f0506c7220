"""A look at the data before it is read: the kinds of its columns, and how its dates are written."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streamgd.core.arrays import from_numpy, to_entries
from streamgd.core.errors import DataError
from streamgd.core.schema import Column, Notation, Sample
from streamgd.core.threads import allowed_cores, map_ahead
from streamgd.data.block import Block, Decoder
from streamgd.data.chunk import Chunk, RawTable, Wanted
from streamgd.data.gathering import gathered, split, worth_a_block
from streamgd.data.headers import Headers
from streamgd.data.options import ReadOptions
from streamgd.data.sizes import SAMPLE_CHUNK_ROWS, rows_decoded_in
from streamgd.data.source_files import SourceFiles
from streamgd.values.infer import as_levels, infer, with_date_order

PROBES = 8
WHOLE_BYTES = 16 << 20
WHOLE_FILES = 256
DECODED_BYTES = 4 * WHOLE_BYTES
"""A sample that would grow beyond this in decoding is thinned to WHOLE_BYTES."""
HEAD_ROWS = PROBES * SAMPLE_CHUNK_ROWS
LOOKAHEAD_BYTES = 256 << 20
STREAM_LOOKAHEAD_BYTES = 32 << 20
LOOKAHEAD_PARTS = 1_000
MOST_HOLDERS = 64
"""How many files may be added to a sample for the columns that only they have."""
MOST_PAIRS = 1 << 22

T = TypeVar("T")


class Sampler:
    def __init__(self, name: str, parts: SourceFiles, headers: Headers, options: ReadOptions) -> None:
        self._headers = headers
        self._name, self._parts, self._options = name, parts, options
        self._dated: dict[tuple[Column, Notation], Column] = {}

    def sample(self, names: Sequence[str], text: Collection[str]) -> Sample:
        wanted = dict.fromkeys(names)
        runs, complete, spread = self._choose(wanted)
        if not any(raw.rows for _, raw in runs):
            runs = list(islice((run for run in self._ahead(wanted) if run[1].rows), 1))
        if not runs:
            raise DataError(f"{self._name} has no rows.")
        found = self._kinds([name for name in names if name not in text], [raw for _, raw in runs], complete)
        found |= {name: as_levels(name, [raw.columns[name] for _, raw in runs]) for name in text}
        columns = self.dated([found.get(name, Column(name, "number")) for name in names])
        decoder = Decoder(columns, self._options, skip=True)
        rows = sum(raw.rows for _, raw in runs) if complete else self._estimate_rows(runs)
        if sum(raw.rows for _, raw in runs) > rows_decoded_in(DECODED_BYTES, columns):
            runs, complete = _thinned(runs, rows_decoded_in(WHOLE_BYTES, columns)), False
        most = None if complete else HEAD_ROWS // len(runs)
        enough = worth_a_block(len(columns), least=0.125)
        too_long = most and any(raw.rows > most for _, raw in runs)
        groups = list(gathered((_as_read(*run) for run in runs), 0 if too_long else enough))
        tables = [_good_rows(Block(chunks, decoder), most if too_long else None) for chunks in groups]
        if not (tables := [table for table in tables if len(table)]):
            for chunks in groups:  # the first bad row says more than an empty sample would
                Block(chunks, replace(decoder, skip=False)).decode()
        if self._options.crossed and (step := 1 + _pairs(tables, columns) // MOST_PAIRS) > 1:
            tables = [table.take(from_numpy(np.arange(0, len(table), step))) for table in tables]
            complete = False
        return Sample(columns, tables, complete, spread, rows, self._ranges(columns))

    def _choose(self, wanted: Wanted) -> tuple[list[tuple[Chunk, RawTable]], bool, bool]:
        """The runs, whether they are all the data, and whether they come from all over it."""
        sizes, head = self._parts.sizes, None
        if sizes is None or (sum(sizes) <= WHOLE_BYTES and len(sizes) <= WHOLE_FILES):
            head, complete = self._head(wanted, WHOLE_BYTES)
            if complete:
                return list(self._each(_with_rows, head)), True, True
        chunks = list(self._spread(wanted))
        if len(chunks) > 1:
            # The last goes first, since it may have far to skip.
            return list(self._each(_with_rows, chunks[::-1]))[::-1], False, len(chunks) >= PROBES // 2
        runs, rows = [], 0
        for chunk in head or self._head(wanted, WHOLE_BYTES // 2)[0]:
            if rows < HEAD_ROWS:
                runs.append(_with_rows(chunk))
                rows += runs[-1][1].rows
        return runs, False, False

    def _each(self, look: Callable[[Chunk], T], chunks: Iterable[Chunk]) -> Iterator[T]:
        """On all cores, unless reading ahead could mean waiting for a stream."""
        threads = self._options.threads or allowed_cores()
        return map_ahead(look, chunks, threads, background=False) if self._parts.sizes else map(look, chunks)

    def _head(self, wanted: Wanted, size: int) -> tuple[list[Chunk], bool]:
        """The first chunks, and whether they are all."""
        head: list[Chunk] = []
        for chunk, own in self._each(lambda chunk: (chunk, chunk.size()), self._parts.chunks(wanted)):
            if size < 0 or chunk.start.file >= WHOLE_FILES:
                return head, False
            head.append(chunk)
            size -= own
            if chunk.paused or (size < 0 and chunk.end.file == chunk.start.file):
                return head, False
        return head, True

    def _spread(self, wanted: Wanted) -> Iterator[Chunk]:
        """Runs at even distances from the first row to the last, and from files that have the columns these lack."""
        sizes, starts, seen = self._parts.sizes, self._parts.starts, set()
        for step in range(PROBES if sizes else 0):
            position = starts[-1] * step / (PROBES - 1)
            index = min(bisect_right(starts, position), len(starts) - 1) - 1
            share = (position - starts[index]) / max(1, starts[index + 1] - starts[index])
            chunk = self._parts[index].sample_chunk(wanted, index, share)
            if chunk and chunk.start not in seen:
                seen.add(chunk.start)
                yield chunk
        if sizes:
            yield from islice(self._holding(wanted, {start.file for start in seen}), MOST_HOLDERS)

    def _holding(self, wanted: Wanted, visited: set[int]) -> Iterator[Chunk]:
        """For each column that only some files have, a run from one of them, unless one has been visited."""
        for name in wanted if self._headers.count > 1 else ():
            holders = self._headers.holders(name)
            if visited.isdisjoint(holders):
                runs = (self._parts[index].sample_chunk(wanted, index, 0) for index in holders)
                if chunk := next(filter(None, runs), None):
                    visited.add(chunk.start.file)
                    yield chunk

    def _ahead(self, wanted: Wanted) -> Iterator[tuple[Chunk, RawTable]]:
        """Ever more of the data, for a question that the first rows may leave open."""
        left = STREAM_LOOKAHEAD_BYTES if self._parts.sizes is None else LOOKAHEAD_BYTES
        for chunk in chain(self._spread(wanted), self._parts.chunks(wanted)):
            yield chunk, chunk.read()
            left -= max(chunk.size(), (chunk.start.offset == 0) * LOOKAHEAD_BYTES // LOOKAHEAD_PARTS)
            if left <= 0 or chunk.paused:
                return

    def _kinds(self, names: Sequence[str], runs: Sequence[RawTable], complete: bool) -> dict[str, Column]:
        """The columns that have a value in the runs, or failing that further on."""
        found = self._infer(names, runs)
        empty = [name for name in names if name not in found]
        if empty and not complete:
            for _, raw in self._ahead(dict.fromkeys(empty)):
                found |= self._infer([name for name in empty if name not in found], [raw])
                if len(found) == len(names):
                    break
        return found

    def _infer(self, names: Sequence[str], runs: Sequence[RawTable]) -> dict[str, Column]:
        stated = self._options.date_format, self._options.missing, self._options.decimal
        columns = (infer(name, [raw.columns[name] for raw in runs], *stated) for name in names)
        return {column.name: column for column in columns if column}

    def dated(self, columns: Sequence[Column]) -> list[Column]:
        """Return the columns, with those of times in the notation that this data has.

        That depends on the data alone, so a resumed job or a worker reads dates as the first run did.
        """
        return [self._with_date_order(column) if column.kind == "time" else column for column in columns]

    def _with_date_order(self, column: Column) -> Column:
        if (key := (column, column.notation)) not in self._dated:
            runs = (raw.columns[column.name].values for _, raw in self._ahead({column.name: None}))
            found = with_date_order(column, self._options.date_format, self._options.missing, runs)
            self._dated[key] = self._dated[found, found.notation] = found
        return self._dated[key]

    def _estimate_rows(self, runs: Sequence[tuple[Chunk, RawTable]]) -> int | None:
        sizes = self._parts.sizes
        if sizes is None:
            return None
        covered = sum((p.span[1] - p.span[0]) * sizes[p.start.file] for p, _ in runs if p.span)
        return round(sum(raw.rows for _, raw in runs) * sum(sizes) / covered) if covered else None

    def _ranges(self, columns: Sequence[Column]) -> dict[str, tuple[float, float]]:
        sizes = self._parts.sizes or []
        names = [column.name for column in columns if column.kind == "number"]
        if self._options.missing:  # the recorded least value may be one that stands for a missing one
            return {}
        if not sizes or len(sizes) > (WHOLE_FILES // 4 if self._parts[0].reader.cheap else PROBES):
            return {}
        ranges = self._parts[0].value_ranges(names)
        for index in range(1, len(sizes)):
            more = self._parts[index].value_ranges(list(ranges)) if ranges else {}
            ranges = {n: (min(ranges[n][0], low), max(ranges[n][1], high)) for n, (low, high) in more.items()}
        return ranges


def _with_rows(chunk: Chunk) -> tuple[Chunk, RawTable]:
    return chunk, chunk.read()


def _as_read(chunk: Chunk, raw: RawTable) -> Chunk:
    return replace(chunk, read=lambda: raw)


def _thinned(runs: Sequence[tuple[Chunk, RawTable]], rows: int) -> list[tuple[Chunk, RawTable]]:
    """Return short runs from all over these, with about so many rows together."""
    chunks = [chunk for run in runs for chunk in split(_as_read(*run), max(1, rows // PROBES))]
    step = -(-sum(raw.rows for _, raw in runs) // rows)
    return [_with_rows(chunk) for chunk in chunks[::step]]


def _pairs(tables: Sequence[pa.RecordBatch], columns: Sequence[Column]) -> int:
    """The most entries that crossing two of the sparse columns could give."""
    sparse = [column.name for column in columns if column.kind == "sparse"]
    lengths = ([np.diff(to_entries(table.column(name))[0]) for table in tables] for name in sparse)
    return max((sum(int(run @ run) for run in runs) for runs in lengths), default=0)


def _good_rows(block: Block, most: int | None) -> pa.RecordBatch:
    """Of too many rows, those at the start or the end of a file are the ones to keep."""
    table, bad, _ = block.decode()
    if bad is not None and bad.any():
        table = table.filter(from_numpy(~bad))
    ends_file = block.start.offset and block.end.file > block.start.file
    return table[-most:] if most and ends_file else table[:most]
